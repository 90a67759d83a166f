"""The rows of a parquet, JSONL, JSON, CSV or Excel file, as they stand."""

import csv
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from contextpilot.errors import UserError
from contextpilot.files import NOT_TEXT
from contextpilot.tasks import limits
from contextpilot.tasks.formats.csv_rows import csv_rows
from contextpilot.tasks.formats.json_rows import json_rows, jsonl_rows
from contextpilot.tasks.formats.parquet_rows import parquet_rows
from contextpilot.tasks.formats.tables import IsHeader
from contextpilot.tasks.formats.text_file import CODECS, BadText, Located
from contextpilot.tasks.formats.xlsx_rows import xlsx_rows

_PLAIN: dict[str, Callable[[Path], Iterator[Located]]] = {
    ".parquet": parquet_rows,
    ".jsonl": jsonl_rows,
    ".ndjson": jsonl_rows,
    ".json": json_rows,
}
_TABLES = {".csv": csv_rows, ".tsv": csv_rows, ".xlsx": xlsx_rows}
_COMPRESSIBLE = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_CSV_CAUSES = {"unexpected end of data": "a double quote is never closed"}


def is_task_file(path: Path) -> bool:
    return _format_of(path) in (_COMPRESSIBLE if path.suffix.lower() in CODECS else (*_PLAIN, *_TABLES))


def read_rows(path: Path, is_header: IsHeader) -> Iterator[Located]:
    """Stream the file's rows. A file with none, or one that can't be read, is a UserError.

    Where the file can be read on past a bad row, a UserError is yielded in that row's place.
    """
    _check_file(path)
    kind, count = _format_of(path), 0
    try:
        for line, row in _TABLES[kind](path, is_header) if kind in _TABLES else _PLAIN[kind](path):
            count += 1
            yield line, UserError(f"{_cause(row, path)}.") if isinstance(row, Exception) else row
    except (ValueError, OSError, RecursionError, csv.Error, pa.ArrowException) as error:
        raise UserError(f"{path}, row {count + 1}: {_cause(error, path)}. Reading stops there.") from error
    if count == 0:
        raise UserError(f"The task file {path} has no rows.")


def _format_of(path: Path) -> str:
    return Path(path.stem if path.suffix.lower() in CODECS else path.name).suffix.lower()


def _check_file(path: Path) -> None:
    try:
        with path.open("rb") as file:
            empty = not file.read(1)
    except OSError as error:
        raise UserError(f"Cannot read the task file {path}: {error.strerror}.") from error
    if not is_task_file(path):
        raise UserError(
            f"Cannot read the task file {path}: its name must end in one of {', '.join([*_PLAIN, *_TABLES])}. "
            "A text format may be followed by .gz or .zst."
        )
    if empty:
        raise UserError(f"The task file {path} is empty.")


def _cause(error: Exception, path: Path) -> str:
    if isinstance(error, BadText):
        return str(error)
    if isinstance(error, UnicodeError):
        return f"{NOT_TEXT}. Save it as UTF-8"
    if isinstance(error, RecursionError):
        return limits.too_deep()
    detail = _CSV_CAUSES.get(str(error), str(error))
    if isinstance(error, json.JSONDecodeError):
        detail = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"cannot be read as {_format_of(path)[1:]} ({' '.join(detail.split()).rstrip('.')})"
