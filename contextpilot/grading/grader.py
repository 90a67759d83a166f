"""Picks what grades a task: a rule for a letter, and for an open answer the judge or exact match."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from contextpilot.errors import UserError
from contextpilot.grading.exact import matches_exactly
from contextpilot.grading.judge import Judge
from contextpilot.grading.letter import is_letter, matches_letter
from contextpilot.remote.keys import Keys
from contextpilot.remote.usage import Usage
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task


class Grader(Protocol):
    async def is_correct(self, task: Task, answer: str) -> bool: ...


@dataclass(frozen=True)
class RuleGrader:
    settings: Settings

    async def is_correct(self, task: Task, answer: str) -> bool:
        check_gradable([task], self.settings)
        matches = matches_letter if is_letter(task.answer) else matches_exactly
        return matches(task.answer, answer)


@dataclass(frozen=True)
class JudgeGrader:
    """Also a `Service`."""

    judge: Judge

    async def is_correct(self, task: Task, answer: str) -> bool:
        if is_letter(task.answer):
            return matches_letter(task.answer, answer)
        return await self.judge.accepts(task.question, task.answer, answer)

    async def check(self) -> None:
        await self.judge.check()

    async def aclose(self) -> None:
        await self.judge.aclose()


def make_grader(settings: Settings, keys: Keys, usage: Usage) -> Grader:
    if settings.grader == "exact" or _unset_variables(settings):
        return RuleGrader(settings)
    return JudgeGrader(Judge(settings.judge, keys, settings.retry, usage))


def needs_judge(tasks: Sequence[Task], settings: Settings) -> bool:
    return settings.grader != "exact" and not all(is_letter(task.answer) for task in tasks)


def check_gradable(tasks: Sequence[Task], settings: Settings) -> None:
    """Exact match marks a right paraphrase wrong, so it never stands in for a judge unless the user chose it."""
    if needs_judge(tasks, settings) and (unset := _unset_variables(settings)):
        open_tasks = [task for task in tasks if not is_letter(task.answer)]
        others = f" (and {len(open_tasks) - 1} more)" if len(open_tasks) > 1 else ""
        half_set = f" ({unset[0]} is not set)" if len(unset) == 1 else ""
        raise UserError(
            f"{open_tasks[0].origin}{others}: the answer is not a letter from A to D, and there is no judge for "
            f"open answers{half_set}. Set OPENAI_BASE_URL and OPENAI_MODEL, with OPENAI_API_KEY if the server wants "
            "a key, or set CONTEXTPILOT_GRADER=exact to grade them by exact match."
        )


def _unset_variables(settings: Settings) -> list[str]:
    values = {"OPENAI_BASE_URL": settings.judge.base_url, "OPENAI_MODEL": settings.judge.model}
    return [name for name, value in values.items() if not value]
