"""What the readers of JSON and CSV share."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from contextpilot.files import encoding_of, without_mark
from contextpilot.tasks import limits

Located = tuple[int | None, Any]
"""The line on which a row starts, where that is known, and the row or the error that stands for it."""
CODECS = {".gz": "gzip", ".zst": "zstd"}


class BadText(ValueError):
    """A fault whose message is the whole cause."""


def open_text(path: Path) -> TextIO:
    """Open a task file as text, in which any line end reads as a newline."""
    codec = CODECS.get(path.suffix.lower())
    stream = io.BufferedReader(pa.input_stream(path.open("rb"), compression=codec)) if codec else path.open("rb")
    encoding = encoding_of(stream.peek(4)[:4])
    # Bad bytes are let through here and refused with their row, which the read-ahead would otherwise hide.
    return io.TextIOWrapper(stream, encoding, errors="surrogateescape")


def check_decoded(text: str) -> None:
    """Raise UnicodeError if `open_text` let bad bytes through."""
    if not text.isascii():
        text.encode()


def read_lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        while line := file.readline(limits.ROW_CHARS + 1):
            if len(line) > limits.ROW_CHARS:
                raise BadText(limits.too_long())
            yield without_mark(line)
