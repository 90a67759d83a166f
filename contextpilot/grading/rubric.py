"""A task's rubric: `A-F` and the like for a choice, `open`, or the name of some guidance for the judge."""

import re

from contextpilot.grading.letter import is_letter
from contextpilot.tasks.task import Task

ABSTENTION = "abstention"
GUIDED = (ABSTENTION, "preference", "temporal", "update")
"""Each has its text in configs/judge_guidance/."""
_LETTERS = re.compile(r"A-([B-Z])")


def last_option(task: Task) -> str | None:
    """The letter that the options run to, or None for an open answer. With no rubric, the answer decides."""
    if letters := _LETTERS.fullmatch(task.rubric):
        return letters[1]
    return "D" if not task.rubric and is_letter(task.answer) else None


def rubric_problem(task: Task) -> str | None:
    if last := last_option(task):
        if not is_letter(task.answer, last):
            return f"the answer is not a letter from A to {last}, as `extra_info.rubric` says that it is."
    elif task.rubric not in ("", "open", *GUIDED):
        known = ", ".join(("open", *GUIDED))
        return f"`extra_info.rubric` is {task.rubric[:40]!r}. It may be the options' letters, as in A-F, or {known}."
    return None
