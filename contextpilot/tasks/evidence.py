"""Where an answer stands in a text, and how several questions are asked as one."""

import re
from collections.abc import Sequence

from contextpilot.tasks.task import Task

_JOINED = "Answer these questions in order, with a semicolon between the answers."
_SEPARATOR = "; "
# Scripts with no spaces have no word boundary to respect.
_ALPHABETIC = r"[0-9a-z\u00c0-\u052f]"


def find_answer(answers: Sequence[str], text: str) -> str | None:
    """Return the first of the answers that the text holds as whole words, in any letter case."""
    for answer in filter(None, answers):
        before = f"(?<!{_ALPHABETIC})" if re.match(_ALPHABETIC, answer[0], re.IGNORECASE) else ""
        after = f"(?!{_ALPHABETIC})" if re.match(_ALPHABETIC, answer[-1], re.IGNORECASE) else ""
        if re.search(before + re.escape(answer) + after, text, re.IGNORECASE):
            return answer
    return None


def can_be_joined(task: Task) -> bool:
    """Whether the task is one line with an open answer, so that a joined question and answer part again."""
    is_open = task.rubric == "open" or (not task.rubric and len(task.answer) > 1)
    return is_open and "\n" not in task.question and ";" not in task.answer


def join_questions(questions: Sequence[str]) -> str:
    numbered = [f"{number}. {question}" for number, question in enumerate(questions, start=1)]
    return "\n".join([_JOINED, *numbered])


def join_answers(answers: Sequence[str]) -> str:
    return _SEPARATOR.join(answers)


def parts_of(task: Task) -> list[tuple[str, tuple[str, ...]]]:
    """List a joined task's questions, each with its acceptable answers. Any other task has one part."""
    heading, *lines = task.question.split("\n")
    answers = [answer.split(_SEPARATOR) for answer in task.answers]
    if heading != _JOINED or any(len(each) != len(lines) for each in answers):
        return [(task.question, task.answers)]
    questions = [line.partition(". ")[2] for line in lines]
    return list(zip(questions, zip(*answers, strict=True), strict=True))
