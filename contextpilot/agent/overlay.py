"""Context to messages: the history with its edits applied, and the stored keys listed after the question."""

import json
from collections.abc import Mapping
from dataclasses import replace

from contextpilot.agent.context import QUESTION_ID, Context, Memory, Note
from contextpilot.agent.results import result_message
from contextpilot.agent.wording import Stubs
from contextpilot.messages import Message, ToolCall


def shown_message(context: Context, msg_id: int, stubs: Stubs) -> Message:
    message = context.history[msg_id]
    if msg_id == QUESTION_ID:
        blocks = _block("external_memory", context.memories), _block("external_note", context.notes)
        return replace(message, content="\n\n".join((message.content, *blocks)))
    if msg_id not in context.edits:
        return message
    text = stubs.text_for(context.edits[msg_id])
    if message.role == "assistant":
        calls = tuple(ToolCall(call.name, {stubs.field: stubs.arguments}) for call in message.calls)
        return Message("assistant", text, calls=calls)
    turn_id = next(earlier for earlier in range(msg_id, 0, -1) if context.history[earlier].role == "assistant")
    return result_message({stubs.field: text}, msg_id, turn_id)


def _block(tag: str, stored: Mapping[str, Note | Memory]) -> str:
    lines = [f"- {_quote(key)}: {_quote(item.summary)}" for key, item in stored.items()]
    return "\n".join((f"<{tag}>", *lines, f"</{tag}>"))


def _quote(text: str) -> str:
    # With `<` escaped, no stored text can close its block.
    return json.dumps(text, ensure_ascii=False).replace("<", "\\u003c")
