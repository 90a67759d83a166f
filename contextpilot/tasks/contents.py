"""The documents that a task file holds or names. Each file is read and hashed once, however many rows name it."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.tasks import limits
from contextpilot.tasks.extract.documents import load_document
from contextpilot.tasks.layouts.values import as_text

_RECENT_DOCUMENTS = 2


@dataclass(frozen=True)
class Content:
    digest: str
    chars: int
    text: Callable[[], str]
    """A file's text is read again if other documents have come between."""
    path: Path | None = None
    """Set when the row only names the document's file."""
    verbatim: bool = False
    """Whether that file holds the very text, and so needs no stored copy."""


class Contents:
    def __init__(self, task_file: Path) -> None:
        self._folder = task_file.absolute().parent
        self._files: dict[tuple[str, str], Content | str] = {}
        self._load = lru_cache(maxsize=_RECENT_DOCUMENTS)(load_document)
        # Neighbouring rows often share a document.
        self.inline = lru_cache(maxsize=_RECENT_DOCUMENTS)(_inline)

    def in_file(self, relative: str) -> Content:
        path = self._folder / os.path.expanduser(relative)
        if "\\" in relative and not os.path.exists(path):
            path = self._folder / relative.replace("\\", "/")
        key = os.path.realpath(path), path.suffix
        if key not in self._files:
            self._files[key] = self._read(path)
        if isinstance(known := self._files[key], str):
            raise UserError(known)
        return replace(known, path=path)

    def _read(self, path: Path) -> Content | str:
        try:
            text, verbatim = self._load(path)
        except UserError as error:
            return str(error)
        return Content(_digest(text), len(text), lambda: self._load(path)[0], path, verbatim)


def _inline(text: str, column: str) -> Content:
    limits.check_length(len(text), f"the document (`{column}`)")
    return Content(_digest(as_text(text, f"the document (`{column}`)")), len(text), lambda: text)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
