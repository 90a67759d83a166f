"""Write tasks as parquet, in verl's layout."""

import base64
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from contextpilot.errors import UserError
from contextpilot.files import replacing
from contextpilot.outputs import make_room
from contextpilot.tasks.formats.parquet_rows import DOCUMENT_COLUMN
from contextpilot.tasks.task import Task

# The published dataset's name for the agent loop, so that these rows mix with its rows.
_AGENT_NAME = "statelm_tool_agent"
_LISTS = ("other_answers", "evidence")
_GROUP_BYTES = 16 << 20
_GROUP_ROWS = 4096
# Past this size parquet gives up on a dictionary, and stores a shared document once for every row.
_DICTIONARY_BYTES = 1 << 30


def task_row(
    *,
    task_id: str,
    question: str,
    answer: str,
    source: str,
    document: str | None = None,
    document_path: str | None = None,
) -> dict[str, Any]:
    """Build a row in verl's layout. `document_path` is relative to the file that the row goes into."""
    if (document is None) == (document_path is None):
        raise ValueError("give exactly one of document and document_path")
    return {
        "data_source": source,
        "agent_name": _AGENT_NAME,
        "prompt": [{"role": "user", "content": question}],
        DOCUMENT_COLUMN: document,
        "document_path": document_path,
        "reward_model": {"style": "rule", "ground_truth": answer},
        "extra_info": {"instance_id": task_id},
    }


_BLANK_ROW = task_row(task_id="", question="", answer="", source="", document="")


def full_row(task: Task, **document: str) -> dict[str, Any]:
    """Build a row that holds all of `task`. Give `document` or `document_path`."""
    row = task_row(task_id=task.id, question=task.question, answer=task.answer, source=task.source, **document)
    row["extra_info"] |= {"category": task.category, "rubric": task.rubric, "other_answers": list(task.other_answers)}
    row["extra_info"]["evidence"] = list(task.evidence)
    return row


def first_row_of_ours(path: Path) -> dict[str, Any] | None:
    """Return the first row, less its document, of a file that `write_rows` made from task rows. Else return None."""
    try:
        with pq.ParquetFile(path) as file:
            # Other programs, and a selection from another file, store their Arrow schema.
            if file.metadata.metadata or file.schema_arrow.names != list(_BLANK_ROW):
                return None
            columns = [name for name in _BLANK_ROW if name != DOCUMENT_COLUMN]
            return next((batch.to_pylist()[0] for batch in file.iter_batches(1, columns=columns)), None)
    except (OSError, pa.ArrowException):
        return None


def write_rows(
    rows: Iterable[dict[str, Any]],
    path: Path,
    schema: pa.Schema | None = None,
    is_earlier_output: Callable[[Path], bool] = lambda _: True,
) -> int:
    """Write all the rows or leave `path` as it was. Without a `schema`, the first row group sets the columns.

    A file at `path` that is no earlier output is set aside, once the new one is whole.
    """
    if path.is_dir():
        raise UserError(f"Cannot write {path}: it is a folder.")
    tables = map(partial(_table, schema=schema), _groups(rows))
    first = next(tables, None)
    if first is None:
        first = _table([{} if schema else _BLANK_ROW], schema).slice(0, 0)
    stored, count = first.schema, 0
    try:
        with replacing(path) as scratch, _open_writer(scratch, stored) as writer:
            for table in chain([first], tables):
                writer.write_table(table if schema else _conform(table, stored, count))
                count += len(table)
            if schema:  # Readers then restore the types that parquet lacks, and the metadata.
                writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(schema.serialize())})
            writer.close()
            make_room(path, is_earlier_output)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error
    return count


def _open_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        dictionary_pagesize_limit=_DICTIONARY_BYTES,
        write_statistics=False,
        store_schema=False,  # Other readers then see the documents as plain strings.
    )


def _groups(rows: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """Split rows into row groups of bounded size. A group stores a repeated document once, so it counts once."""
    group: list[dict[str, Any]] = []
    documents: dict[str | None, str | None] = {}
    document_bytes = other_bytes = 0
    for row in rows:
        document = row[DOCUMENT_COLUMN] if isinstance(row.get(DOCUMENT_COLUMN), str) else None
        # Documents have a bound of their own, so that the questions on a huge one still share a group.
        too_large = document not in documents and document_bytes + _size(document) > _GROUP_BYTES
        if group and (too_large or other_bytes > _GROUP_BYTES or len(group) == _GROUP_ROWS):
            yield group
            group, documents, document_bytes, other_bytes = [], {}, 0, 0
        if document not in documents:
            documents[document] = document
            document_bytes += _size(document)
        other_bytes += _size([value for name, value in row.items() if name != DOCUMENT_COLUMN])
        # Equal texts become one object, or the group would hold every copy.
        group.append(row if document is None else row | {DOCUMENT_COLUMN: documents[document]})
    if group:
        yield group


def _size(value: Any) -> int:
    if isinstance(value, dict):
        return _size(list(value.values()))
    if isinstance(value, list | tuple):
        return sum(map(_size, value))
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value.encode())
    return len(value) if isinstance(value, bytes) else 8


def _table(rows: list[dict[str, Any]], schema: pa.Schema | None) -> pa.Table:
    if schema is None:
        names = dict.fromkeys(name for row in rows for name in row)
        kinds = {name: pa.string() if name == "document_path" else None for name in names}
    else:
        kinds = {field.name: field.type for field in schema}
    return pa.table({name: _column(name, [row.get(name) for row in rows], kind) for name, kind in kinds.items()})


def _column(name: str, values: list[Any], kind: pa.DataType | None) -> pa.Array:
    if name == "extra_info" and kind is None:
        # Its lists may be empty in all of the first rows, and still need a type.
        lists = {key: [""] for key in _LISTS if any(key in (extra or ()) for extra in values)}
        return pa.array(values, pa.array([*values, lists or None]).type)
    if name != DOCUMENT_COLUMN or kind not in (None, pa.string(), pa.large_string()):
        return pa.array(values, kind)
    distinct = dict.fromkeys(text for text in values if text is not None)
    index_of = {text: index for index, text in enumerate(distinct)}
    indices = pa.array([index_of.get(text) for text in values], pa.int32())
    return pa.DictionaryArray.from_arrays(indices, pa.array(list(distinct), pa.string()))


def _conform(table: pa.Table, schema: pa.Schema, written: int) -> pa.Table:
    """Fill in the fields that these rows lack. New ones would be lost, so they are refused."""
    merged = pa.concat_tables([schema.empty_table(), table], promote_options="permissive")
    if merged.schema != schema:
        raise ValueError(f"the rows after row {written} have fields or types that the earlier ones lack")
    return merged
