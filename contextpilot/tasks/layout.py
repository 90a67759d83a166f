"""verl's row layout: what a task needs from a row, checked."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from contextpilot.errors import Problems, UserError
from contextpilot.files import read_text
from contextpilot.tasks.faults import RowFaults
from contextpilot.tasks.rows import Unreadable

_RECENT_DOCUMENTS = 2
_ID_CHARS = 16


@dataclass(frozen=True)
class Content:
    text: str
    digest: str
    path: Path | None
    """Set when the row only names the document's file."""


@dataclass(frozen=True)
class Row:
    number: int
    id: str
    question: str
    answer: str
    source: str
    document: Content


def parse_rows(rows: Iterable[Any], path: Path) -> Iterator[Row]:
    """Yield the good rows of the file `path`. If there were bad ones, end with a UserError that names them."""
    # Neighbouring rows often share a document, which is then read and hashed once.
    load = lru_cache(maxsize=_RECENT_DOCUMENTS)(_load)
    seen: dict[str, tuple[int, str]] = {}
    faults, file_fault = RowFaults(), []
    try:
        for number, fields in enumerate(rows, start=1):
            try:
                row = _parse(fields, number, path, load)
                _check_id(row, seen)
            except UserError as error:
                # Causes that differ only in an id, a path or a number begin alike.
                faults.add(f"{path}, row {number}: {error}", cause=re.split(r"['/\d]", str(error))[0])
            else:
                yield row
    except UserError as error:
        file_fault.append(str(error))
    if problems := faults.problems(f"Bad rows in {path}") + file_fault:
        raise Problems(problems)


def _check_id(row: Row, seen: dict[str, tuple[int, str]]) -> None:
    fingerprint = _fingerprint(row.question, row.answer, row.document)
    first, expected = seen.setdefault(row.id, (row.number, fingerprint))
    if fingerprint != expected:
        raise UserError(f"the id {row.id!r} belongs to a different task in row {first}.")


def _parse(fields: Any, number: int, path: Path, load: Callable[[str | Path], Content]) -> Row:
    if isinstance(fields, Unreadable):
        raise UserError(f"{fields.cause}.")
    if not isinstance(fields, dict):
        raise UserError(f"a row must be an object, not {type(fields).__name__}.")
    if "prompt" not in fields:
        raise UserError("the question (`prompt`) is missing. For other layouts, see `contextpilot data convert`.")
    question = _question(fields["prompt"])
    truth = _object(fields, "reward_model").get("ground_truth")
    answer = _text(_spelt(truth), "the answer (`reward_model.ground_truth`)")
    document = load(_document(fields, path))
    source = _optional(fields.get("data_source"), "`data_source`") or path.stem
    extra = _object(fields, "extra_info")
    task_id = (
        _optional(extra.get("instance_id"), "`extra_info.instance_id`")
        or _optional(extra.get("example_id"), "`extra_info.example_id`")
        or _fingerprint(question, answer, document)[:_ID_CHARS]
    )
    return Row(number, task_id, question, answer, source, document)


def _question(prompt: Any) -> str:
    if not isinstance(prompt, list) or not all(isinstance(message, dict) for message in prompt):
        raise UserError("the question (`prompt`) must be a list of messages, each with `role` and `content`.")
    messages = [message for message in prompt if message.get("role") != "system"]
    if (roles := [message.get("role") for message in messages]) != ["user"]:
        raise UserError(f"`prompt` must hold the question as its one user message; besides `system` it has {roles}.")
    return _text(messages[0].get("content"), "the question (the user message in `prompt`)")


def _document(fields: dict[str, Any], path: Path) -> str | Path:
    """The text itself, or the file that holds it."""
    content = fields.get("document_content")
    if content in (None, "") and (relative := _optional(fields.get("document_path"), "`document_path`")):
        if "\0" in relative:
            raise UserError("`document_path` contains a null character.")
        return path.absolute().parent / relative
    if content is None:
        raise UserError("the document is missing: give `document_content` or `document_path`.")
    if not isinstance(content, str):
        raise UserError(f"the document (`document_content`) must be text, not {type(content).__name__}.")
    return content


def _load(document: str | Path) -> Content:
    if isinstance(document, Path):
        path, text = document, _text(read_text(document, "the document"), f"the document {document}")
    else:
        path, text = None, _text(document, "the document (`document_content`)")
    return Content(text, hashlib.sha256(text.encode()).hexdigest(), path)


def _object(fields: dict[str, Any], name: str) -> dict[str, Any]:
    value = fields.get(name)
    if value is not None and not isinstance(value, dict):
        raise UserError(f"`{name}` must be an object, not {type(value).__name__}.")
    return value or {}


def _spelt(value: Any) -> Any:
    """Ids and answers are often stored as numbers. NaN is how a data frame says that one is missing."""
    if type(value) in (int, float):
        return str(value) if value == value else None
    return value


def _optional(value: Any, what: str) -> str | None:
    value = _spelt(value)
    return None if value is None or (isinstance(value, str) and not value.strip()) else _text(value, what)


def _text(value: Any, what: str) -> str:
    if value is None:
        raise UserError(f"{what} is missing.")
    if not isinstance(value, str):
        raise UserError(f"{what} must be text, not {type(value).__name__}.")
    if not value.lstrip("\ufeff").strip():
        raise UserError(f"{what} is empty.")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise UserError(f"{what} has a lone surrogate at character {error.start}, which is not valid text.") from error
    return value


def _fingerprint(question: str, answer: str, document: Content) -> str:
    return hashlib.sha256(json.dumps([question, answer, document.digest]).encode()).hexdigest()
