"""A task file's rows, checked, whatever its format and layout."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contextpilot.errors import Problems, UserError
from contextpilot.tasks.contents import Content, Contents
from contextpilot.tasks.faults import RowFaults
from contextpilot.tasks.formats.rows import read_rows
from contextpilot.tasks.formats.text_file import Located
from contextpilot.tasks.layouts.squad import is_squad, squad_rows
from contextpilot.tasks.layouts.table import read_row
from contextpilot.tasks.task import DocumentRef, Task

_ID_CHARS = 16
# The agent sees this name, so it must not depend on the file or the row.
_INLINE_NAME = "document.txt"


@dataclass(frozen=True)
class ParsedRow:
    number: int
    task: Task
    """Its document is not stored yet: read it from `content`."""
    content: Content
    raw: dict[str, Any]
    """The fields as the file has them."""


def source_rows(path: Path) -> Iterator[Located]:
    """Yield the file's rows, in which each question of the SQuAD layout counts as one."""
    for line, row in read_rows(path):
        if is_squad(row):
            yield from ((None, question) for question in squad_rows(row, path))
        else:
            yield line, row


def parse_rows(path: Path, faults: RowFaults | None = None) -> Iterator[ParsedRow]:
    """Yield the good rows. If there were bad ones, end with a UserError that names them."""
    contents, faults, file_fault = Contents(path), faults or RowFaults(), []
    seen: dict[str, tuple[int, str]] = {}
    try:
        for number, (line, fields) in enumerate(source_rows(path), start=1):
            try:
                row = _parse(fields, number, path, contents)
                _check_id(row, seen)
            except UserError as error:
                position = f"row {number}" if line in (None, number) else f"row {number} (line {line})"
                # Causes that differ only in an id, a path or a number begin alike.
                faults.add(f"{path}, {position}: {error}", cause=re.split(r"['/\d]", str(error))[0])
            else:
                yield row
    except UserError as error:
        file_fault.append(str(error))
    if problems := faults.problems(f"Bad rows in {path}") + file_fault:
        raise Problems(problems)


def _parse(raw: Any, number: int, path: Path, contents: Contents) -> ParsedRow:
    if isinstance(raw, UserError):
        raise raw
    fields = read_row(raw)
    content = contents.in_file(fields.document_path) if fields.document_path else contents.inline(fields.document)
    task = Task(
        id=fields.id or _fingerprint(fields.question, fields.answer, content)[:_ID_CHARS],
        question=fields.question,
        document=DocumentRef(content.path.name if content.path else _INLINE_NAME, path, content.digest),
        answer=fields.answer,
        source=fields.source or path.stem,
        origin=f"{path.name}, row {number}",
        category=fields.category,
        rubric=fields.rubric,
    )
    return ParsedRow(number, task, content, raw)


def _check_id(row: ParsedRow, seen: dict[str, tuple[int, str]]) -> None:
    fingerprint = _fingerprint(row.task.question, row.task.answer, row.content)
    first, expected = seen.setdefault(row.task.id, (row.number, fingerprint))
    if fingerprint != expected:
        raise UserError(f"the id {row.task.id!r} belongs to a different task in row {first}.")


def _fingerprint(question: str, answer: str, document: Content) -> str:
    return hashlib.sha256(json.dumps([question, answer, document.digest]).encode()).hexdigest()
