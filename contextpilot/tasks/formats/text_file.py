"""What the readers of JSON and CSV share."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from contextpilot.files import encoding_of
from contextpilot.tasks import limits

Located = tuple[int | None, Any]
"""The line on which a row starts, where that is known, and the row or the error that stands for it."""

_START_BYTES = 64


class BadText(ValueError):
    """Its message is the whole cause."""


def open_text(path: Path) -> TextIO:
    """Any line end reads as a newline."""
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    encoding = encoding_of(start)
    if "\0" in start.decode(encoding, "ignore") or start.startswith((b"PK\x03\x04", b"PAR1", b"\x1f\x8b")):
        raise BadText(
            "it has bytes that text has not: it is binary, or UTF-16 with no byte-order mark. Save it as UTF-8"
        )
    # Bad bytes are let through here and refused with their row, which the read-ahead would otherwise hide.
    return path.open(encoding=encoding, errors="surrogateescape")


def check_decoded(text: str) -> None:
    if not text.isascii():
        text.encode()


def lines_of(file: TextIO) -> Iterator[str]:
    while line := file.readline(limits.ROW_CHARS + 1):
        if len(line) > limits.ROW_CHARS:
            raise BadText(limits.too_long())
        yield line
