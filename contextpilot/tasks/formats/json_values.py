"""JSON, decoded without the losses that are silent in Python: a repeated key, and the form of a number."""

import json
from typing import Any

from contextpilot.tasks import limits
from contextpilot.tasks.formats.text_file import BadText


class Written(float):
    """A number such as 3.10, which Python would spell another way."""

    text: str


class Decoder:
    def __init__(self) -> None:
        self._json = json.JSONDecoder(object_pairs_hook=self._object, parse_float=_number)
        self._repeated: str | None = None

    def value_at(self, text: str, start: int) -> tuple[Any, int]:
        """The value and its end. A BadText stands for one that is well formed but cannot be used."""
        self._repeated = None
        value, end = self._json.raw_decode(text, start)
        if self._repeated is not None:
            return BadText(f"the key {self._repeated[:60]!r} stands twice, with different values"), end
        return BadText(limits.too_deep()) if limits.is_too_deep(value) else value, end

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs):
            self._repeated = next((key for key, value in pairs if fields[key] != value), self._repeated)
        return fields


def _number(text: str) -> float:
    if repr(number := float(text)) == text:
        return number
    written = Written(number)
    written.text = text
    return written
