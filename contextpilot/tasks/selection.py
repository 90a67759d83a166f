"""Copy the chosen rows of a task file into another, which training reads as it is."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.tasks.formats import columns
from contextpilot.tasks.formats.json_writer import write_json_rows
from contextpilot.tasks.layouts.base import plain_key
from contextpilot.tasks.layouts.general import ANSWERS, PATHS, Flat
from contextpilot.tasks.layouts.values import as_label, is_unset, spell
from contextpilot.tasks.parsing import ParsedRow, parse_rows, source_rows
from contextpilot.tasks.writer import write_rows

SUFFIXES = (".parquet", ".jsonl", ".json")

_LABELS = {plain_key(key) for name in ("id", "category", "rubric") for key in Flat.aliases()[name]}
_SHOWN_IDS = 5


def check_selection(source: Path, out: Path) -> None:
    """What can be refused before any work is done."""
    source, out = expand_home(source), expand_home(out)
    if out.suffix.lower() not in SUFFIXES:
        raise UserError(f"The name of the output {out} must end in one of {', '.join(SUFFIXES)}.")
    if out.is_dir():
        raise UserError(f"Cannot write {out}: it is a folder.")
    if out.resolve() == source.resolve():
        raise UserError(f"The output {out} would replace the input. Choose another name.")


def write_selection(source: Path, ids: Collection[str], out: Path) -> int:
    """Returns the number of rows written. An id that `source` lacks is a UserError, and nothing is written."""
    check_selection(source, out)
    source, out = expand_home(source), expand_home(out)
    rows = _selected(source, set(ids), out)
    from_parquet = source.suffix.lower() == ".parquet"
    if not from_parquet:
        rows = map(_numbers_kept, rows)
    if out.suffix.lower() != ".parquet":
        return write_json_rows(rows, out)
    try:
        if from_parquet and (schema := _own_schema(source)):
            return write_rows(rows, out, schema)
        # From all the rows, so that the columns do not depend on which are chosen.
        shape = columns.shape_of(_numbers_kept(row) for _, row in source_rows(source) if isinstance(row, dict))
        return write_rows((columns.fitted(row, shape) for row in rows), out, columns.schema_of(shape))
    except (pa.ArrowException, UnicodeError) as error:
        raise UserError(f"Cannot write the rows of {source} as parquet ({error}). Name the output *.jsonl.") from error


def _own_schema(source: Path) -> pa.Schema | None:
    """None for the SQuAD layout, whose rows are not the file's. Reading a row names any fault of the file."""
    _, first = next(source_rows(source))
    schema = pq.read_schema(source)
    return schema if first.keys() == set(schema.names) else None


def _selected(source: Path, ids: set[str], out: Path) -> Iterator[dict[str, Any]]:
    folder, missing = out.absolute().parent.resolve(), set(ids)
    for row in parse_rows(source):
        if row.task.id in ids:
            missing.discard(row.task.id)
            yield _rebased(row, folder)
    if missing:
        raise UserError(
            f"{source} has no task for {len(missing)} of the selected ids, such as "
            f"{', '.join(map(repr, sorted(missing)[:_SHOWN_IDS]))}. It is not the file that they came from."
        )


def _rebased(row: ParsedRow, folder: Path) -> dict[str, Any]:
    path = row.content.path
    if path is None:
        return row.raw
    # The file's own name is kept even if it is a link, since the agent sees it.
    relative = os.path.relpath(path.parent.resolve() / path.name, folder)
    return row.raw | {
        key: relative
        for key, value in row.raw.items()
        if plain_key(key) in map(plain_key, PATHS)
        and isinstance(value, str)
        and value.strip()
        and not os.path.isabs(value)
    }


def _numbers_kept(fields: dict[str, Any]) -> dict[str, Any]:
    """A fraction that is an answer or an id becomes text. Or 3.10 would become 3.1, and the 3 below it 3.0."""
    kept = dict(fields)
    for key, value in fields.items():
        name = plain_key(key)
        if name in map(plain_key, ("reward_model", "extra_info")) and isinstance(value, dict):
            kept[key] = _numbers_kept(value)
        elif name in map(plain_key, ANSWERS):
            kept[key] = list(map(_fraction_spelt, value)) if isinstance(value, list) else _fraction_spelt(value)
        elif name in _LABELS and isinstance(value, float):
            kept[key] = None if is_unset(value) else as_label(value)
    return kept


def _fraction_spelt(value: Any) -> Any:
    return spell(value) if isinstance(value, float) else value
