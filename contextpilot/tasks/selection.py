"""Copy the chosen rows of a task file into another, which training reads as it is."""

import os
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.tasks.formats.columns import fitted, schema_of, shape_of
from contextpilot.tasks.formats.json_writer import write_json_rows
from contextpilot.tasks.layouts.base import plain_key
from contextpilot.tasks.layouts.general import ANSWERS, PATHS, Flat
from contextpilot.tasks.layouts.registry import Columns
from contextpilot.tasks.layouts.values import as_label, is_unset, spell
from contextpilot.tasks.parsing import ParsedRow, parse_rows
from contextpilot.tasks.sources import check_destination, source_files
from contextpilot.tasks.writer import full_row, write_rows

SUFFIXES = (".parquet", ".jsonl", ".json")

_LABELS = {plain_key(key) for name in ("id", "category", "rubric") for key in Flat.aliases()[name]}
_ANSWERS = set(map(plain_key, (*ANSWERS, "gold")))
_PATHS = set(map(plain_key, PATHS))
_SHOWN_IDS = 5


def check_selection(source: Path, out: Path) -> None:
    """Refuse a bad output before any work is done."""
    source, out = expand_home(source), expand_home(out)
    if out.suffix.lower() not in SUFFIXES:
        raise UserError(f"The name of the output {out} must end in one of {', '.join(SUFFIXES)}.")
    check_destination(out, source)


def write_selection(source: Path, ids: Collection[str], out: Path, columns: Columns | None = None) -> int:
    """Write the rows with these ids, and return how many. An id that `source` lacks is a UserError."""
    check_selection(source, out)
    source, out = expand_home(source), expand_home(out)
    all_rows = partial(parse_rows, source, columns=columns)
    copy = partial(_copy, folder=out.absolute().parent.resolve())
    rows = map(copy, _selected(all_rows(), set(ids), source))
    if out.suffix.lower() != ".parquet":
        return write_json_rows(rows, out)
    try:
        schema = _shared_schema(source, all_rows())
        if schema:
            return write_rows(rows, out, schema)
        # From all the rows, so that the columns do not depend on which are chosen.
        shape = shape_of(map(copy, all_rows()), is_one_or_many=lambda key: plain_key(key) in _ANSWERS)
        return write_rows((fitted(row, shape) for row in rows), out, schema_of(shape))
    except (pa.ArrowException, UnicodeError) as error:
        raise UserError(f"Cannot write the rows of {source} as parquet ({error}). Name the output *.jsonl.") from error


def _shared_schema(source: Path, rows: Iterator[ParsedRow]) -> pa.Schema | None:
    """Return the schema of parquet files that all have the same one, if their rows are copied as they are."""
    files = source_files(source)
    if any(path.suffix.lower() != ".parquet" for path in files):
        return None
    keys = {frozenset(row.raw) if row.portable else None for row in rows}  # This also names any fault of a file.
    schema, *others = map(pq.read_schema, files)
    return schema if keys == {frozenset(schema.names)} and all(other == schema for other in others) else None


def _selected(rows: Iterator[ParsedRow], ids: set[str], source: Path) -> Iterator[ParsedRow]:
    missing = set(ids)
    for row in rows:
        if row.task.id in ids:
            missing.discard(row.task.id)
            yield row
    if missing:
        raise UserError(
            f"{source} has no task for {len(missing)} of the selected ids, such as "
            f"{', '.join(map(repr, sorted(missing)[:_SHOWN_IDS]))}. It is not the file that they came from."
        )


def _copy(row: ParsedRow, folder: Path) -> dict[str, Any]:
    """Return fields that give the same task from a file in `folder`."""
    fields = dict(row.raw) if row.file.suffix.lower() == ".parquet" else _numbers_kept(row.raw)
    path = row.content.path
    # The file's own name is kept even if it is a link, since the agent sees it.
    relative = os.path.relpath(path.parent.resolve() / path.name, folder) if path else ""
    for key, value in fields.items():
        if relative and plain_key(key) in _PATHS and isinstance(value, str) and value.strip():
            fields[key] = value if os.path.isabs(value) else relative
    if row.portable:
        return fields
    # verl's layout comes first when a row is read, so the other columns can stay beside it.
    document = {"document_path": relative} if path else {"document": row.content.text()}
    standard = full_row(row.task, **document)
    taken = set(map(plain_key, standard))
    others = {key: value for key, value in fields.items() if plain_key(key) not in taken}
    return {key: value for key, value in others.items() if value not in document.values()} | standard


def _numbers_kept(fields: dict[str, Any]) -> dict[str, Any]:
    """Turn a fraction that is an answer or an id into text. Otherwise 3.10 becomes 3.1, and a 3 below it 3.0."""
    kept = dict(fields)
    for key, value in fields.items():
        name = plain_key(key)
        if name in map(plain_key, ("reward_model", "extra_info")) and isinstance(value, dict):
            kept[key] = _numbers_kept(value)
        elif name in _ANSWERS:
            kept[key] = list(map(_fraction_spelt, value)) if isinstance(value, list) else _fraction_spelt(value)
        elif name in _LABELS and isinstance(value, float):
            kept[key] = None if is_unset(value) else as_label(value)
    return kept


def _fraction_spelt(value: Any) -> Any:
    return spell(value) if isinstance(value, float) else value
