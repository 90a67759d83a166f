"""The rows of JSONL and JSON files, one in memory at a time. Bad input raises ValueError."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from contextpilot.tasks import limits
from contextpilot.tasks.formats.json_values import Decoder
from contextpilot.tasks.formats.text_file import BadText, Located, check_decoded, lines_of, open_text

_READ_CHARS = 1 << 20
# Files that were joined keep the byte-order mark of each.
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_SPANS_LINES = re.compile(r"[\s\ufeff]*(\[|\{[ \t]*\n)")
# No token but a string is longer, so an earlier fault is not one of the buffer's end.
_TOKEN_CHARS = 16


def jsonl_rows(path: Path) -> Iterator[Located]:
    """A bad line spoils no other, so its error is yielded in its place."""
    with open_text(path) as file:
        if _SPANS_LINES.match(file.read(4096)):
            yield from json_rows(path)
            return
    decoder = Decoder()
    with open_text(path) as file:
        for number, line in enumerate(lines_of(file), start=1):
            if start := _NOT_SPACE.search(line):
                try:
                    check_decoded(line)
                    if line.startswith(("#", "//", "```"), start.start()):
                        raise BadText("it is a comment or a Markdown fence, and JSON has neither. Delete the line")
                    row, end = decoder.value_at(line, start.start())
                    if _NOT_SPACE.search(line, end):
                        raise json.JSONDecodeError("Extra data after the row", "", 0)
                except (ValueError, RecursionError) as error:
                    row = error
                yield number, row


def json_rows(path: Path) -> Iterator[Located]:
    """An array's items; or, as verl also accepts in a `.json` file, one value after another."""
    with open_text(path) as file:
        stream = _Stream(file)
        if not stream.skip("["):
            while stream.peek():
                yield None, stream.value()
            return
        if not stream.skip("]"):
            yield None, stream.value()
            while stream.skip(","):
                yield None, stream.value()
            if not stream.skip("]"):
                raise json.JSONDecodeError("Expecting ',' or ']'", "", 0)
        if stream.peek():
            raise json.JSONDecodeError("Extra data after the array", "", 0)


class _Stream:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._decoder = Decoder()
        self._text = ""
        self._at = 0

    def peek(self) -> str:
        """The next character other than white space; "" at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def skip(self, character: str) -> bool:
        if found := self.peek() == character:
            self._at += 1
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decoder.value_at(self._text, self._at)
            except json.JSONDecodeError as error:
                cut_off = error.msg.startswith("Unterminated string") or error.pos + _TOKEN_CHARS > len(self._text)
                if not (cut_off and self._read_more()):
                    raise
            else:
                start, self._at = self._at, end
                try:
                    check_decoded(self._text[start:end])
                except UnicodeError as error:
                    return error
                return value

    def _read_more(self) -> bool:
        rest = self._text[self._at :]
        if len(rest) >= limits.ROW_CHARS:
            raise BadText(limits.too_long())
        # Doubling keeps the repeated attempts at one long row linear in its length.
        more = self._file.read(min(max(_READ_CHARS, len(rest)), limits.ROW_CHARS - len(rest)))
        self._text, self._at = rest + more, 0
        return bool(more)
