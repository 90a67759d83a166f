"""Rubrics: `A-F` and the like for one option, `letters` for several, `open`, or some guidance for the judge."""

import re

from contextpilot.grading.letter import is_letter, listed_letters
from contextpilot.tasks.task import Task

ABSTENTION = "abstention"
GUIDED = (ABSTENTION, "preference", "temporal", "update")
"""Each has its text in configs/judge_guidance/."""
LETTERS = "letters"
_OPTION_RANGE = re.compile(r"A-([B-Z])")
_LETTER_RUN = re.compile("A?B?C?D?E?F?G?H?")


def last_option(task: Task) -> str | None:
    """Return the letter that the options run to, or None for an open answer. With no rubric, the truth decides."""
    if task.rubric == LETTERS:
        # The rubric does not say how many options there are, and few tasks have more than ten.
        return max(["J", *(letter for truth in task.answers for letter in truth_letters(truth))])
    option_range = _OPTION_RANGE.fullmatch(task.rubric)
    if option_range:
        return option_range[1]
    return "D" if not task.rubric and is_letter(task.answer) else None


def truth_letters(truth: str) -> frozenset[str]:
    """Return the options of a truth such as "AC" or "A, C"."""
    return listed_letters(truth, "Z")


def may_be_letters(task: Task) -> bool:
    """Whether a truth with no rubric looks like a set of options. "AD" and "CD" do, and may be words as well."""
    truth = task.answer.strip()
    return not task.rubric and len(truth) > 1 and bool(_LETTER_RUN.fullmatch(truth))


def rubric_problem(task: Task) -> str | None:
    last = last_option(task)
    if task.rubric == LETTERS:
        if not all(map(truth_letters, task.answers)):
            return "the answer is not a list of letters, such as AC, as `extra_info.rubric` says that it is."
    elif last:
        if not is_letter(task.answer, last):
            return f"the answer is not a letter from A to {last}, as `extra_info.rubric` says that it is."
    elif task.rubric not in ("", "open", *GUIDED):
        known = ", ".join((LETTERS, "open", *GUIDED))
        return f"`extra_info.rubric` is {task.rubric[:40]!r}. It may be the options' letters, as in A-F, or {known}."
    return None
