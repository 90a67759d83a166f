"""The rows of a parquet, JSONL or JSON file, as they stand."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from contextpilot.errors import UserError
from contextpilot.tasks.json_rows import json_rows, jsonl_rows
from contextpilot.tasks.parquet_rows import parquet_rows

_FORMATS: dict[str, Callable[[Path], Iterator[Any]]] = {
    ".parquet": parquet_rows,
    ".jsonl": jsonl_rows,
    ".json": json_rows,
}


@dataclass(frozen=True)
class Unreadable:
    """Stands for a row that cannot be read, in a file that can be read on."""

    cause: str


def read_rows(path: Path) -> Iterator[Any]:
    """Stream the file's rows. A file with none, or one that can't be read, is a UserError."""
    _check_file(path)
    count = 0
    try:
        for row in _FORMATS[path.suffix.lower()](path):
            count += 1
            yield Unreadable(_cause(row, path)) if isinstance(row, Exception) else row
    except (ValueError, OSError, RecursionError, pa.ArrowException) as error:
        raise UserError(f"{path}, row {count + 1}: {_cause(error, path)}. Reading stops there.") from error
    if count == 0:
        raise UserError(f"The task file {path} has no rows.")


def _check_file(path: Path) -> None:
    try:
        with path.open("rb") as file:
            empty = not file.read(1)
    except OSError as error:
        raise UserError(f"Cannot read the task file {path}: {error.strerror}.") from error
    if path.suffix.lower() not in _FORMATS:
        raise UserError(f"Cannot read the task file {path}: its name must end in one of {', '.join(_FORMATS)}.")
    if empty:
        raise UserError(f"The task file {path} is empty.")


def _cause(error: Exception, path: Path) -> str:
    if isinstance(error, UnicodeError):
        return "it is not UTF-8 text"
    detail = (
        error.msg.removesuffix(" at").removesuffix(" starting") if isinstance(error, json.JSONDecodeError) else error
    )
    return f"cannot be read as {path.suffix[1:]} ({' '.join(str(detail).split()).rstrip('.')})"
