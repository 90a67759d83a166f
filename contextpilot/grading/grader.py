"""Picks what grades a task: a rule for a letter, and for an open answer the judge or exact match; or the user's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.errors import Problems, UserError
from contextpilot.grading.exact import matches_exactly
from contextpilot.grading.judge import Judge
from contextpilot.grading.letter import matches_letter
from contextpilot.grading.rubric import ABSTENTION, last_option, rubric_problem
from contextpilot.settings import Settings
from contextpilot.settings.references import import_function, is_reference
from contextpilot.tasks.faults import RowFaults
from contextpilot.tasks.task import Task

_ABSTENTIONS = ("unanswerable", "unknown", "not mentioned", "I don't know", "I do not know")


class Grader(Protocol):
    async def is_correct(self, task: Task, answer: str) -> bool: ...


@dataclass(frozen=True)
class RuleGrader:
    settings: Settings

    async def is_correct(self, task: Task, answer: str) -> bool:
        check_gradable([task], self.settings)
        if last := last_option(task):
            return matches_letter(task.answer, answer, last)
        truths = (task.answer, *(_ABSTENTIONS if task.rubric == ABSTENTION else ()))
        return any(matches_exactly(truth, answer) for truth in truths)


@dataclass(frozen=True)
class JudgeGrader:
    """Also a `Service`."""

    judge: Judge

    async def is_correct(self, task: Task, answer: str) -> bool:
        if last := last_option(task):
            return matches_letter(task.answer, answer, last)
        return await self.judge.accepts(task.question, task.answer, answer, task.rubric)

    async def check(self) -> None:
        await self.judge.check()

    async def aclose(self) -> None:
        await self.judge.aclose()


class OwnGrader:
    """A function of the user's. It grades every answer, letters too."""

    def __init__(self, reference: str) -> None:
        self._reference = reference
        self._grade = import_function(reference, "grader", "task", "answer", is_async=True)

    async def is_correct(self, task: Task, answer: str) -> bool:
        verdict = await self._grade(task, answer)
        if not isinstance(verdict, bool):
            raise UserError(f"The grader {self._reference} returned {verdict!r}, not True or False.")
        return verdict


def make_grader(settings: Settings, keys: Keys, usage: Usage) -> Grader:
    if is_reference(settings.grader):
        return OwnGrader(settings.grader)
    if settings.grader == "exact" or _unset_variables(settings):
        return RuleGrader(settings)
    return JudgeGrader(Judge(settings.judge, keys, settings.retry, usage))


def needs_judge(tasks: Sequence[Task], settings: Settings) -> bool:
    return settings.grader == "auto" and any(map(_is_open, tasks))


def check_gradable(tasks: Sequence[Task], settings: Settings) -> None:
    """Exact match marks a right paraphrase wrong, so it never stands in for a judge unless the user chose it."""
    if is_reference(settings.grader):
        OwnGrader(settings.grader)
    _check_rubrics(tasks)
    if needs_judge(tasks, settings) and (unset := _unset_variables(settings)):
        open_tasks = [task for task in tasks if _is_open(task)]
        others = f" (and {len(open_tasks) - 1} more)" if len(open_tasks) > 1 else ""
        half_set = f" ({unset[0]} is not set)" if len(unset) == 1 else ""
        raise UserError(
            f"{open_tasks[0].origin}{others}: the answer is not a letter from A to D, and there is no judge for "
            f"open answers{half_set}. Set OPENAI_BASE_URL and OPENAI_MODEL, with OPENAI_API_KEY if the server wants "
            "a key, or set CONTEXTPILOT_GRADER=exact to grade them by exact match."
        )


def _is_open(task: Task) -> bool:
    return bool(task.answer) and not last_option(task)


def _check_rubrics(tasks: Sequence[Task]) -> None:
    faults = RowFaults()
    for task in tasks:
        if problem := rubric_problem(task):
            faults.add(f"{task.origin}: {problem}", cause=task.rubric)
    if problems := faults.problems("Rows with a bad rubric"):
        raise Problems(problems)


def _unset_variables(settings: Settings) -> list[str]:
    values = {"OPENAI_BASE_URL": settings.judge.base_url, "OPENAI_MODEL": settings.judge.model}
    return [name for name, value in values.items() if not value]
