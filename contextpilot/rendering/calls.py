"""Reads reasoning, text and `<tool_call>` blocks out of what a model wrote. No output makes it raise."""

import json
import re
from dataclasses import dataclass
from typing import Any

from contextpilot.messages import Message, ToolCall, parse_json
from contextpilot.rendering.codec import unguard

_OPENING = re.compile(r"<think>|<tool_call>\s*")
_CALL_END = re.compile(r"\s*</tool_call>")
_MAX_NESTING = 32


@dataclass(frozen=True)
class ParsedTurn:
    message: Message
    malformed_calls: int


def parse_turn(text: str) -> ParsedTurn:
    """Parse a turn from left to right, so that a tag inside a think block or a JSON string is only text."""
    content, reasoning, calls = "", "", []
    malformed = position = 0
    while opening := _OPENING.search(text, position):
        content += text[position : opening.start()]
        if opening[0] == "<think>":
            thought, _, rest = text[opening.end() :].partition("</think>")
            reasoning += thought
            position = len(text) - len(rest)
            continue
        call, position = _read_call(text, opening.end())
        if call:
            calls.append(call)
        else:
            malformed += 1
            content += text[opening.start() : position]
    content += text[position:]
    message = Message("assistant", unguard(content).strip(), unguard(reasoning).strip(), tuple(calls))
    return ParsedTurn(message, malformed)


def _read_call(text: str, start: int) -> tuple[ToolCall | None, int]:
    """Return the call at `start` (None if it is malformed), and the position at which parsing goes on."""
    try:
        _, end = json.JSONDecoder(strict=False).raw_decode(text, start)
    except (ValueError, RecursionError):
        closing = _CALL_END.search(text, start)
        return None, closing.end() if closing else len(text)
    closing = _CALL_END.match(text, end)
    if not closing:
        return None, end
    body = _json_object(unguard(text[start:end])) or {}
    return make_call(body.get("name"), body.get("arguments")), closing.end()


def make_call(name: object, arguments: object) -> ToolCall | None:
    """Build a call, or return None if it is malformed. `arguments` is an object, its JSON text, or absent."""
    if arguments is None:
        arguments = {}
    elif isinstance(arguments, str):
        arguments = _json_object(arguments)
    if isinstance(name, str) and name.strip() and isinstance(arguments, dict):
        return ToolCall(name, arguments)
    return None


def _json_object(text: str) -> dict[str, Any] | None:
    value = parse_json(text, _MAX_NESTING)
    return value if isinstance(value, dict) else None
