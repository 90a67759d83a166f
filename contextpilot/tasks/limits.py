"""Bounds on input. LongBench-v2's longest documents have 2 million words, or some 15 million characters."""

from contextpilot.errors import UserError

DOCUMENT_CHARS = 100_000_000
DOCUMENT_FILE_BYTES = 500_000_000
ROW_CHARS = 250_000_000
ROW_DEPTH = 100
HTML_DEPTH = 10_000


def check_length(chars: int, named: str) -> None:
    if chars > DOCUMENT_CHARS:
        raise UserError(f"{named} is longer than the limit of {DOCUMENT_CHARS:,} characters. Split it.")


def too_long() -> str:
    return f"it is longer than the limit of {ROW_CHARS:,} characters for a row"


def too_deep() -> str:
    return f"it is nested deeper than the limit of {ROW_DEPTH} levels"
