"""Converts our messages to OpenAI's chat format, and a server's reply to a turn. No reply makes it raise."""

import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, JsonValue

from contextpilot.clients.replies import ChatMessage
from contextpilot.messages import Message, ToolCall
from contextpilot.rendering.calls import ParsedTurn, make_call, parse_turn
from contextpilot.rendering.codec import escape_guards

IN_CONTENT = "content"
"""Stands for a reasoning field where the server leaves its <think> blocks in the text."""
_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")
_FIRST_TAG = re.compile(r"</?think>|<tool_call>")


def chat_messages(messages: Sequence[Message], reasoning_field: str | None) -> list[dict[str, Any]]:
    """Convert messages for a request. Reasoning is sent in `reasoning_field`, or not at all if that is None.

    The results that follow a turn answer its calls in their order.
    """
    listed: list[dict[str, Any]] = []
    open_ids: list[str] = []
    for index, message in enumerate(messages):
        fields: dict[str, Any] = {"role": message.role, "content": message.content}
        if message.role == "tool":
            fields["tool_call_id"] = open_ids.pop(0)
        if message.reasoning and reasoning_field == IN_CONTENT:
            fields["content"] = f"<think>\n{message.reasoning}\n</think>\n\n{message.content}"
        elif message.reasoning and reasoning_field:
            fields[reasoning_field] = message.reasoning
        if message.calls:
            # An id is its result's index, in the nine letters and digits that the strictest servers demand.
            open_ids = [f"call{index + number:05d}" for number in range(1, len(message.calls) + 1)]
            fields["tool_calls"] = list(map(_listed_call, open_ids, message.calls))
            fields["content"] = fields["content"] or None
        listed.append(fields)
    return listed


def _listed_call(call_id: str, call: ToolCall) -> dict[str, Any]:
    # A name that the model made up must not get every later request refused.
    name = _NOT_IN_NAMES.sub("_", call.name[:64])
    function = {"name": name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": call_id, "type": "function", "function": function}


class _ListedFunction(BaseModel):
    name: JsonValue = None
    arguments: Any = None


class _ListedCall(BaseModel):
    function: _ListedFunction | None = None


class RepliedMessage(ChatMessage):
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_ListedCall] | None = None

    @property
    def is_blank(self) -> bool:
        return self.content is None and not (
            self.tool_calls or self.refusal or self.reasoning_content or self.reasoning
        )

    @property
    def reasoning_field(self) -> str:
        return "reasoning_content" if self.reasoning_content else "reasoning" if self.reasoning else IN_CONTENT

    def as_turn(self) -> ParsedTurn:
        """Parse the message. Calls that the server left in the text count only if it lists none itself."""
        written = parse_turn(escape_guards(self._written_text()))
        reasoning = (self.reasoning_content or self.reasoning or "").strip() or written.message.reasoning
        if not self.tool_calls:
            message = Message("assistant", written.message.content, reasoning, written.message.calls)
            return ParsedTurn(message, written.malformed_calls)
        content, calls = written.message.content, []
        for listed in self.tool_calls:
            function = listed.function or _ListedFunction()
            arguments = function.arguments if isinstance(function.arguments, str) else _as_text(function.arguments)
            # Some servers send an empty string for a tool that takes no arguments.
            call = make_call(function.name, arguments.strip() or None)
            if call:
                calls.append(call)
            else:
                name = _as_text(function.name) or "null"
                content += f'\n<tool_call>\n{{"name": {name}, "arguments": {arguments}}}\n</tool_call>'
        message = Message("assistant", content.strip(), reasoning, tuple(calls))
        return ParsedTurn(message, len(self.tool_calls) - len(calls))

    def _written_text(self) -> str:
        text = self.text or self.refusal or ""
        # Where the server's template opens the think block, the text only closes it.
        first = _FIRST_TAG.search(text)
        return f"<think>{text}" if first and first[0] == "</think>" else text


def _as_text(value: object) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False)
