"""The rows of JSONL and JSON files, one in memory at a time. Bad input raises ValueError."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

_READ_CHARS = 1 << 20
_NOT_SPACE = re.compile(r"[^ \t\r\n]")


def jsonl_rows(path: Path) -> Iterator[Any]:
    """A bad line spoils no other, so its error is yielded in its place."""
    with path.open("rb") as file:
        for line in file:
            try:
                if (text := line.decode("utf-8-sig")).strip():
                    yield json.loads(text)
            except (ValueError, RecursionError) as error:
                yield error


def json_rows(path: Path) -> Iterator[Any]:
    """An array's items; or, as verl also accepts in a `.json` file, one value after another."""
    # Bad bytes are let through here and refused with their row, which the read-ahead would otherwise hide.
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        stream = _Stream(file)
        if not stream.skip("["):
            while stream.peek():
                yield stream.value()
            return
        if not stream.skip("]"):
            yield stream.value()
            while stream.skip(","):
                yield stream.value()
            if not stream.skip("]"):
                raise json.JSONDecodeError("Expecting ',' or ']'", "", 0)
        if stream.peek():
            raise json.JSONDecodeError("Extra data after the array", "", 0)


class _Stream:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._text = ""
        self._at = 0

    def peek(self) -> str:
        """The next character other than white space; "" at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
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
                value, end = json.JSONDecoder().raw_decode(self._text, self._at)
            except json.JSONDecodeError:
                if not self._read_more():
                    raise
            else:
                self._text[self._at : end].encode()  # Raises on the bad bytes.
                self._at = end
                return value

    def _read_more(self) -> bool:
        rest = self._text[self._at :]
        # Doubling keeps the repeated attempts at one long row linear in its length.
        more = self._file.read(max(_READ_CHARS, len(rest)))
        self._text, self._at = rest + more, 0
        return bool(more)
