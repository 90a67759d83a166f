"""The rows of JSONL and JSON files, one in memory at a time. Bad input raises ValueError."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import ijson

from contextpilot.tasks import limits
from contextpilot.tasks.formats.text_file import BadText, Located, check_decoded, open_text, read_lines

_READ_CHARS = 1 << 20
_SPANS_LINES = re.compile(r"\s*(\[|\{[ \t]*\n)")
_NOT_SPACE = re.compile(r"\S")
# ijson reads the first half of a surrogate pair as "?" when it stands alone.
_HALF_SURROGATE = re.compile(r"\\u(?<!\\\\u)[dD][89abAB]..(?!\\u[dD][c-fC-F])....")
# It also keeps a number's digits, but not how its exponent was written.
_EXPONENT = re.compile(r'":(?<!\\":)[\s\[]{0,40}-?[\d.]{1,40}[eE]')
_OVERLAP_CHARS = 100
_PLAIN_DIGITS = 100


class WrittenFloat(float):
    """A number such as 3.10, which Python would spell another way."""

    text: str


def parse_json(text: str) -> Any:
    """Like `json.loads`, but refuse a repeated key and keep the written form of a number."""
    return _checked(_DECODER.decode(text))


def jsonl_rows(path: Path) -> Iterator[Located]:
    """Yield each line's row. A bad line spoils no other, so its error is yielded in its place."""
    if _SPANS_LINES.match(_start_of(path)):
        yield from json_rows(path)
        return
    for number, line in enumerate(read_lines(path), start=1):
        if line.isspace():
            continue
        try:
            check_decoded(line)
            if re.match(r"\s*(#|//|```)", line):
                raise BadText("it is a comment or a Markdown fence, and JSON has neither. Delete the line")
            yield number, parse_json(line.strip())
        except (ValueError, RecursionError) as error:
            yield number, error


def json_rows(path: Path) -> Iterator[Located]:
    """Yield an array's items or, as verl also accepts in a `.json` file, one value after another."""
    for value in _values(path):
        try:
            yield None, _checked(value)
        except BadText as error:
            yield None, error


def _values(path: Path) -> Iterator[Any]:
    is_array, count = _start_of(path).lstrip().startswith("["), 0
    try:
        with open_text(path) as file:
            feed = _Feed(file)
            events = ijson.basic_parse(feed, multiple_values=not is_array)
            if is_array:
                next(events)
            for value in _build(events):
                feed.row_chars, count = 0, count + 1
                yield value
            next(events, None)  # Raises if anything follows the array.
    except (ijson.JSONError, UnicodeDecodeError) as error:
        # ijson takes strict JSON only. Python also writes NaN, Infinity and lone surrogates, and reads them back.
        cause = str(error).partition("\n")[0]
        if cause.startswith("parse error"):
            raise ValueError(cause) from error
        yield from islice(_read_whole(path, is_array), count, None)


def _build(events: Iterator[tuple[str, Any]]) -> Iterator[Any]:
    """Yield the keys and values up to the closing bracket. `ijson.items` needs gigabytes for very deep nesting."""
    for event, value in events:
        if event in ("end_map", "end_array"):
            return
        if event == "start_map":
            parts = list(_build(events))
            yield _Pairs(zip(parts[::2], parts[1::2], strict=True))
        else:
            yield list(_build(events)) if event == "start_array" else value


def _read_whole(path: Path, is_array: bool) -> Iterator[Any]:
    text, position = "".join(read_lines(path)), 0
    check_decoded(text)
    while start := _NOT_SPACE.search(text, position):
        value, position = _DECODER.raw_decode(text, start.start())
        yield from value if is_array and isinstance(value, list) else [value]


def _start_of(path: Path) -> str:
    with open_text(path) as file:
        return file.read(4096)


class _Feed:
    """Gives ijson UTF-8. It parses an unfinished string anew after each read, so the reads grow with the row."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._previous = ""
        self.row_chars = 0

    def read(self, size: int) -> bytes:
        if self.row_chars >= limits.ROW_CHARS:
            raise BadText(limits.too_long())
        text = self._file.read(size and min(max(_READ_CHARS, self.row_chars), limits.ROW_CHARS - self.row_chars))
        self.row_chars += len(text)
        recent, self._previous = self._previous + text, (self._previous + text[-_OVERLAP_CHARS:])[-_OVERLAP_CHARS:]
        if _HALF_SURROGATE.search(recent) or _EXPONENT.search(recent):
            raise ijson.JSONError("a value that ijson would change")
        return text.encode(errors="surrogateescape")


class _Pairs(list[tuple[str, Any]]):
    """An object as it is written, in which a key may repeat."""


def _checked(value: Any, depth: int = 1) -> Any:
    if isinstance(value, Decimal):
        return _number(format(value, "f") if abs(value.adjusted()) < _PLAIN_DIGITS else str(value))
    if not isinstance(value, list):
        return value
    if depth > limits.ROW_DEPTH:
        raise BadText(limits.too_deep())
    if not isinstance(value, _Pairs):
        return [_checked(item, depth + 1) for item in value]
    fields: dict[str, Any] = {}
    for key, written in value:
        item = _checked(written, depth + 1)
        if key in fields and fields[key] != item:
            raise BadText(f"the key {key[:60]!r} stands twice, with different values")
        fields[key] = item
    return fields


def _number(text: str) -> float:
    if repr(float(text)) == text:
        return float(text)
    number = WrittenFloat(text)
    number.text = text
    return number


_DECODER = json.JSONDecoder(object_pairs_hook=_Pairs, parse_float=_number)
