"""The documents that a task file holds or names. Each file is read and hashed once, however many rows name it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.tasks import limits
from contextpilot.tasks.extract.documents import load_document
from contextpilot.tasks.task import text_digest

_RECENT_DOCUMENTS = 2


@dataclass(frozen=True)
class Content:
    """A row's document."""

    digest: str
    chars: int
    text: Callable[[], str]
    """A file's text is read again if other documents have come between."""
    literal_digest: str
    """The digest of the text without repairs to its layout."""
    file_digest: str = ""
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
        known = self._files[key]
        if isinstance(known, str):
            raise UserError(known)
        return replace(known, path=path)

    def _read(self, path: Path) -> Content | str:
        """Return the file's content, or why it has none."""
        try:
            extracted = self._load(path)
        except UserError as error:
            return str(error)
        return Content(
            digest=text_digest(extracted.text),
            chars=len(extracted.text),
            text=lambda: self._load(path).text,
            literal_digest=text_digest(extracted.literal_text),
            file_digest=extracted.file_digest,
            verbatim=extracted.verbatim,
        )


def _inline(text: str) -> Content:
    limits.check_length(len(text), "the document")
    digest = text_digest(text)
    return Content(digest, len(text), lambda: text, literal_digest=digest)
