"""A message's text, as truncation and compression work on it."""

import json
import re
from typing import Any

from contextpilot.agent.results import result_of
from contextpilot.messages import Message, strings_in

# What a faithful quotation may still get wrong: spacing, highlight marks and JSON escapes.
_NOISE = re.compile(r"\s|</?em>|\\[nrt]?")
_NOISE_OR_CHARACTER = re.compile(f"{_NOISE.pattern}|(.)")


def readable_text(message: Message) -> str:
    """The message as laid out in the prompt, but with its JSON strings unescaped."""
    if message.role == "tool":
        return _unescaped(result_of(message))
    parts = (message.reasoning, message.content, *(_unescaped(call.arguments) for call in message.calls))
    return "\n".join(part for part in parts if part)


def prose(message: Message) -> str:
    """The message's strings without the JSON around them; all of it where it has no strings."""
    parts: list[Any] = [result_of(message)] if message.role == "tool" else [message.reasoning, message.content]
    parts += [call.arguments for call in message.calls]
    return "\n\n".join(text for text in strings_in(parts) if text.strip()) or readable_text(message)


def find_span(text: str, start: str, stop: str) -> str | None:
    """Returns the text from the first `start` to the next `stop`, both included. Noise is ignored if need be."""
    exact = _locate(text, start, stop)
    if exact:
        return text[exact]
    start, stop = _NOISE.sub("", start), _NOISE.sub("", stop)
    loose = _locate(_NOISE.sub("", text), start, stop) if start and stop else None
    if not loose:
        return None
    indices = [match.start() for match in _NOISE_OR_CHARACTER.finditer(text) if match[1]]
    return text[indices[loose.start] : indices[loose.stop - 1] + 1]


def _locate(text: str, start: str, stop: str) -> slice | None:
    begin = text.find(start)
    if begin < 0:
        return None
    # The two may overlap or be the same sentence, but the span holds all of `start`.
    last = text.find(stop, begin + max(0, len(start) - len(stop)))
    return slice(begin, last + len(stop)) if last >= 0 else None


def _unescaped(value: Any) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}": {_unescaped(item)}' for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_unescaped, value)) + "]"
    return json.dumps(value)
