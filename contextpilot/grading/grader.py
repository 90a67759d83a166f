"""Picks the rule that grades a task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from contextpilot.errors import UserError
from contextpilot.grading.exact import matches_exactly
from contextpilot.grading.letter import is_letter, matches_letter
from contextpilot.tasks.task import Task

GraderKind = Literal["auto", "exact"]


class Grader(Protocol):
    async def is_correct(self, task: Task, answer: str) -> bool: ...


@dataclass(frozen=True)
class RuleGrader:
    kind: GraderKind

    async def is_correct(self, task: Task, answer: str) -> bool:
        check_gradable([task], self.kind)
        matches = matches_letter if is_letter(task.answer) else matches_exactly
        return matches(task.answer, answer)


def make_grader(kind: GraderKind) -> Grader:
    return RuleGrader(kind)


def check_gradable(tasks: Sequence[Task], kind: GraderKind) -> None:
    """Refuse open answers unless the user chose exact match, which marks a right paraphrase wrong."""
    if kind == "exact":
        return
    if open_tasks := [task for task in tasks if not is_letter(task.answer)]:
        others = f" (and {len(open_tasks) - 1} more)" if len(open_tasks) > 1 else ""
        raise UserError(
            f"{open_tasks[0].origin}{others}: the answer is not a letter from A to D, and there is no judge for "
            "open answers. Set CONTEXTPILOT_GRADER=exact to grade them by exact match."
        )
