"""A task source's rows, checked, whatever their format and layout."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from contextpilot.errors import Problems, UserError
from contextpilot.tasks.contents import Content, Contents
from contextpilot.tasks.faults import RowFaults
from contextpilot.tasks.formats.rows import read_rows
from contextpilot.tasks.formats.text_file import Located
from contextpilot.tasks.layouts import nested
from contextpilot.tasks.layouts.passages import SquadRow
from contextpilot.tasks.layouts.registry import Columns, is_header, layout_of, read_row, rename_columns
from contextpilot.tasks.layouts.values import is_list_in_cell
from contextpilot.tasks.sources import data_set_name, printable, source_files
from contextpilot.tasks.task import DocumentRef, Task, text_digest

_ID_CHARS = 16
# The agent sees this name, so it must not depend on the file or the row.
_INLINE_NAME = "document.txt"


@dataclass(frozen=True)
class ParsedRow:
    file: Path
    number: int
    task: Task
    """Its document is not stored yet: read it from `content`."""
    content: Content
    raw: dict[str, Any]
    """The fields as the file has them."""
    portable: bool
    """Whether a copy of `raw`, in another format and with no columns named, would give the same task."""
    has_id: bool


def parse_rows(
    source: Path, faults: RowFaults | None = None, columns: Columns | None = None, *, by_article: bool = False
) -> Iterator[ParsedRow]:
    """Yield the good rows of a file, a folder or a glob. If there were bad ones, end with a UserError naming them.

    With `by_article`, a SQuAD question's document is its own article, and not the whole file.
    """
    faults, columns, file_faults = faults or RowFaults(), columns or {}, []
    seen: dict[str, tuple[str, str]] = {}
    for path in source_files(source):
        contents, name = Contents(path), data_set_name(path, source)
        try:
            for number, (line, raw) in enumerate(_flat_rows(path, name, columns, by_article), start=1):
                try:
                    row = _with_unique_id(_parse(raw, path, number, name, contents, columns), seen)
                except UserError as error:
                    position = f"row {number}" if line in (None, number) else f"row {number} (line {line})"
                    # Causes that differ only in an id, a path or a number begin alike.
                    faults.add(f"{path}, {position}: {error}", cause=re.split(r"['/\d]", str(error))[0])
                else:
                    yield row
        except UserError as error:
            file_faults.append(str(error))
    problems = faults.problems(f"Bad rows in {source}") + file_faults
    if problems:
        raise Problems(problems)


def _flat_rows(path: Path, name: str, columns: Columns, by_article: bool) -> Iterator[Located]:
    """Yield the file's rows, in which each question of a nested file counts as one."""
    rows = partial(read_rows, path, partial(is_header, columns=columns))
    may_abstain = cache(lambda: any(_is_unanswerable(row) for _, row in rows()))
    for line, row in rows():
        if nested.is_squad(row):
            yield from ((None, question) for question in nested.squad_rows(row, path, name, by_article=by_article))
        elif nested.is_novelqa(row):
            yield from ((None, question) for question in nested.novelqa_rows(row, path))
        elif isinstance(row, dict) and layout_of(row) is SquadRow and may_abstain():
            yield line, row | {"may_abstain": True}
        else:
            yield line, row


def _is_unanswerable(row: Any) -> bool:
    with suppress(UserError):  # The row is named when its turn comes.
        return isinstance(row, dict) and not SquadRow.parse(row).answers.text
    return False


def _parse(raw: Any, path: Path, number: int, name: str, contents: Contents, columns: Columns) -> ParsedRow:
    if isinstance(raw, UserError):
        raise raw
    renamed = rename_columns(raw, columns)
    fields = read_row(renamed)
    content = contents.in_file(fields.document_path) if fields.document_path else contents.inline(fields.document)
    answer, *other_answers = dict.fromkeys(fields.answers)

    # A derived id comes from the literal reading, so that it outlasts any better one.
    literal = {"id": fields.id, "question": fields.question, "answer": answer, **fields.literal}
    literal_digest = text_digest(literal["document"]) if "document" in literal else content.literal_digest
    derived_id = _fingerprint(literal["question"], literal["answer"], literal_digest)[:_ID_CHARS]
    literal_reading = (literal["id"] or derived_id, literal["question"], literal["answer"], literal_digest)

    # A document that many rows share is hashed once.
    written = [(key, content.digest if value is fields.document else value) for key, value in renamed.items()]
    task = Task(
        id=fields.id or derived_id,
        question=fields.question,
        document=DocumentRef(printable(content.path.name) if content.path else _INLINE_NAME, path, content.digest),
        answer=answer,
        source=fields.source or name,
        origin=f"{printable(path.name)}, row {number}",
        category=fields.category,
        rubric=fields.rubric,
        other_answers=tuple(other_answers),
        evidence=tuple(dict.fromkeys(fields.evidence)),
        row_digest=text_digest(repr([written, content.file_digest])),
    )
    if literal_reading != task.reading:
        task = replace(task, literal=literal_reading)
    has_list_in_cell = any(map(is_list_in_cell, raw.values()))
    return ParsedRow(path, number, task, content, raw, renamed is raw and not has_list_in_cell, bool(fields.id))


def _with_unique_id(row: ParsedRow, seen: dict[str, tuple[str, str]]) -> ParsedRow:
    """Refuse an id that another task has. `seen` has each id's first row and that task's fingerprint."""
    task = row.task
    fingerprint = _fingerprint(task.question, task.answer, task.document.digest)
    first, expected = seen.setdefault(task.id, (task.origin, fingerprint))
    if fingerprint == expected:
        return row
    if row.has_id:
        raise UserError(f"the id {task.id!r} belongs to a different task in {first}.")
    # Two questions that differ only in their options have the same literal reading.
    return replace(row, task=replace(task, id=fingerprint[:_ID_CHARS]), portable=False)


def _fingerprint(question: str, answer: str, document_digest: str) -> str:
    return text_digest(json.dumps([question, answer, document_digest]))
