"""A task file's rows, checked, whatever its format and layout."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contextpilot.errors import Problems, UserError
from contextpilot.tasks.contents import Content, Contents
from contextpilot.tasks.faults import RowFaults
from contextpilot.tasks.formats.rows import Unreadable, read_rows
from contextpilot.tasks.formats.text_file import Located
from contextpilot.tasks.layouts.row import Layout
from contextpilot.tasks.layouts.squad import is_squad, squad_rows

_ID_CHARS = 16


@dataclass(frozen=True)
class ParsedRow:
    number: int
    id: str
    question: str
    answer: str
    source: str
    category: str
    rubric: str
    document: Content
    fields: dict[str, Any]
    """As the file has them."""


def source_rows(path: Path) -> Iterator[Located]:
    """The file's rows, in which each question of the SQuAD layout counts as one."""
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
                place = f"row {number}" if line in (None, number) else f"row {number} (line {line})"
                # Causes that differ only in an id, a path or a number begin alike.
                faults.add(f"{path}, {place}: {error}", cause=re.split(r"['/\d]", str(error))[0])
            else:
                yield row
    except UserError as error:
        file_fault.append(str(error))
    if problems := faults.problems(f"Bad rows in {path}") + file_fault:
        raise Problems(problems)


def _parse(fields: Any, number: int, path: Path, contents: Contents) -> ParsedRow:
    if isinstance(fields, Unreadable):
        raise UserError(f"{fields.cause}.")
    layout = Layout(fields)

    def content() -> Content:
        text, name = layout.document()
        return contents.inline(text, name) if text else contents.in_file(name)

    question, answer, document, task_id, source = _all_of(
        layout.question, layout.answer, content, layout.task_id, layout.source
    )
    task_id = task_id or _fingerprint(question, answer, document)[:_ID_CHARS]
    category, rubric = layout.hint("category"), layout.hint("rubric")
    return ParsedRow(number, task_id, question, answer, source or path.stem, category, rubric, document, fields)


def _all_of(*parts: Callable[[], Any]) -> list[Any]:
    values, causes = [], []
    for part in parts:
        try:
            values.append(part())
        except UserError as error:
            causes.append(str(error))
    if causes:
        raise UserError(" Also: ".join(causes))
    return values


def _check_id(row: ParsedRow, seen: dict[str, tuple[int, str]]) -> None:
    fingerprint = _fingerprint(row.question, row.answer, row.document)
    first, expected = seen.setdefault(row.id, (row.number, fingerprint))
    if fingerprint != expected:
        raise UserError(f"the id {row.id!r} belongs to a different task in row {first}.")


def _fingerprint(question: str, answer: str, document: Content) -> str:
    return hashlib.sha256(json.dumps([question, answer, document.digest]).encode()).hexdigest()
