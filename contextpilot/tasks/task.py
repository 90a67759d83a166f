"""A task, and the reference that stands for its document."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.files import read_text


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class DocumentRef:
    """Where a document's text lies. It is small enough to travel with every query. `digest` is the text's SHA-256."""

    name: str
    path: Path
    digest: str

    def read(self) -> str:
        # A stored copy is named after its digest, and is plain UTF-8 whatever its text starts with.
        return read_text(self.path, "the document", "utf-8" if self.path.stem == self.digest else None)

    def read_unchanged(self) -> str:
        text = self.read()
        if text_digest(text) != self.digest:
            raise UserError(
                f"The document {self.path} has changed since its task was read. Restore it, or start the run again."
            )
        return text


@dataclass(frozen=True)
class Task:
    id: str
    question: str
    document: DocumentRef
    answer: str
    """A task with "" is never graded."""
    source: str
    origin: str
    """The file and row, for messages: `train.parquet, row 3`."""
    category: str = ""
    """What an evaluation groups it under."""
    rubric: str = ""
    """How it is graded, where the answer alone does not say: see `grading.rubric`."""
    other_answers: tuple[str, ...] = ()
    """Further answers that count as right. They are no part of the task's id or of a run's identity."""
    evidence: tuple[str, ...] = field(default=(), compare=False)
    """The passages of the document that the answer rests on. Only the teacher and `data build` use them."""
    row_digest: str = field(default="", compare=False)
    """A digest of the row and its document's file as written, which stays the same when they come to read better."""
    literal: tuple[str, str, str, str] | None = field(default=None, compare=False)
    """The `reading` at face value, where that differs. Runs that were stored with no `row_digest` hold this one."""

    @property
    def reading(self) -> tuple[str, str, str, str]:
        """What a stored run compares: the id, the question, the answer and the document's digest."""
        return self.id, self.question, self.answer, self.document.digest

    @property
    def answers(self) -> tuple[str, ...]:
        """Every acceptable answer, with `answer` first."""
        return (self.answer, *self.other_answers)
