"""Cuts a row's document into passages, and finds those that its question needs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from contextpilot.tasks.evidence import find_answer
from contextpilot.tasks.task import Task

_PARAGRAPH = re.compile(r"\S.*(?:\n[^\S\n]*\S.*)*")
_HEADING = re.compile(r"#{1,6}[ \t]+\S.*")


class LeftOut(Exception):
    """Why a question makes no task, worded to follow "left out, since"."""


@dataclass(frozen=True)
class Paragraph:
    start: int
    end: int
    text: str
    heading: str

    @property
    def passage(self) -> str:
        """The paragraph as it stands in a built document: under its heading."""
        return _under(self.heading, self.text)


@dataclass(frozen=True)
class Question:
    task: Task
    evidence: tuple[str, ...]
    passages: tuple[str, ...]
    """What a built document must hold."""
    paragraphs: frozenset[str]
    """The paragraphs within those, which must not come again as distractors."""


def paragraphs_of(document: str) -> list[Paragraph]:
    """Cut a text at its blank lines. A Markdown heading is no paragraph, and goes with those that follow it."""
    paragraphs, heading = [], ""
    for match in _PARAGRAPH.finditer(document):
        if _HEADING.fullmatch(match[0]):
            heading = match[0]
        else:
            paragraphs.append(Paragraph(match.start(), match.end(), match[0], heading))
    return paragraphs


def question_of(task: Task, document: str, paragraphs: Sequence[Paragraph], fits: Callable[[str], bool]) -> Question:
    """Choose the passages for a task, or raise `LeftOut`. `fits` says whether a whole document is short enough."""
    if not task.answer:
        raise LeftOut("they have no answer")
    if task.evidence:
        return _with_evidence(task, task.evidence, document, paragraphs)
    with_answer = tuple(each.text for each in paragraphs if _holds_answer(task, each.text))
    if fits(document):
        # With no label, any of it may matter, so it stays whole.
        evidence = with_answer or tuple(each.text for each in paragraphs)
        return Question(task, evidence, (document.strip(),), frozenset(each.text for each in paragraphs))
    if not with_answer:
        raise LeftOut("their document is too long to keep whole, and has neither `evidence` nor the answer")
    return _with_evidence(task, with_answer, document, paragraphs)


def _holds_answer(task: Task, text: str) -> bool:
    is_letter = len(task.answer) == 1 and task.answer.isascii() and task.answer.isalpha() and task.rubric != "open"
    return not is_letter and find_answer(task.answers, text) is not None


def _with_evidence(task: Task, evidence: Sequence[str], document: str, paragraphs: Sequence[Paragraph]) -> Question:
    passages, used = [], set[str]()
    for quoted in evidence:
        start = document.find(quoted)
        touched = [each for each in paragraphs if each.start < start + len(quoted) and start < each.end]
        if start < 0 or not touched:
            raise LeftOut("their `evidence` is not in their document word for word")
        text = document[min(start, touched[0].start) : max(start + len(quoted), touched[-1].end)]
        passages.append(text if start < touched[0].start else _under(touched[0].heading, text))
        used.update(each.text for each in touched)
    return Question(task, tuple(evidence), tuple(dict.fromkeys(passages)), frozenset(used))


def _under(heading: str, text: str) -> str:
    return f"{heading}\n\n{text}" if heading else text
