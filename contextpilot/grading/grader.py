"""The built-in graders, in the form that users write their own, and the choice among them for a task."""

from collections.abc import Awaitable, Callable, Sequence
from numbers import Real

from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.errors import Problems, UserError
from contextpilot.grading.exact import matches_exactly
from contextpilot.grading.f1 import token_f1
from contextpilot.grading.judge import Judge
from contextpilot.grading.letter import chosen_letter, chosen_letters, is_letter, listed_letters
from contextpilot.grading.rubric import ABSTENTION, LETTERS, last_option, may_be_letters, rubric_problem, truth_letters
from contextpilot.settings import Settings
from contextpilot.settings.references import import_function, is_reference
from contextpilot.tasks.faults import RowFaults
from contextpilot.tasks.task import Task

_ABSTENTIONS = ("unanswerable", "unknown", "not mentioned", "I don't know", "I do not know")


GradeFunction = Callable[[Task, str], Awaitable[float]]


async def letter(task: Task, answer: str) -> bool:
    """Whether the answer picks a right option and no other, or equals a truth that is the option's text."""
    last = last_option(task) or "D"
    chosen = chosen_letter(answer, last)
    return any(
        chosen == truth.strip().upper() if is_letter(truth, last) else matches_exactly(truth, answer)
        for truth in task.answers
    )


async def letters(task: Task, answer: str) -> bool:
    """Whether the answer picks all of the right options, and no other."""
    chosen = chosen_letters(answer, last_option(task) or "H")
    return bool(chosen) and chosen in map(truth_letters, task.answers)


async def exact(task: Task, answer: str) -> bool:
    """Whether the answer equals any of the truths, once both are normalised."""
    truths = (*task.answers, *(_ABSTENTIONS if task.rubric == ABSTENTION else ()))
    return any(matches_exactly(truth, answer) for truth in truths)


async def f1(task: Task, answer: str) -> float:
    """The token F1 of the answer against the truth that suits it best."""
    return 1.0 if await exact(task, answer) else token_f1(answer, task.answers)


GRADERS: dict[str, GradeFunction] = {"letter": letter, "letters": letters, "exact": exact, "f1": f1}


class Grader:
    """Grades a choice by rule, and an open answer as the settings say. A custom function grades both. A `Service`."""

    def __init__(self, settings: Settings, keys: Keys, usage: Usage) -> None:
        self._settings = settings
        self._custom = _import_grader(settings.grader) if is_reference(settings.grader) else None
        has_judge = settings.grader == "auto" and not _unset_variables(settings)
        self._judge = Judge(settings.judge, keys, settings.retry, usage) if has_judge else None

    async def grade(self, task: Task, answer: str) -> float:
        """Returns the answer's outcome, from 0 to 1. It solves the task at 1."""
        outcome = await (self._custom or self._built_in(task, answer))(task, answer)
        if not (isinstance(outcome, Real) and 0 <= outcome <= 1):
            raise UserError(
                f"The grader {self._settings.grader} returned {outcome!r} on the task {task.id!r}, "
                "not True, False or a number from 0 to 1."
            )
        return float(outcome)

    async def check(self) -> None:
        if self._judge:
            await self._judge.check()

    async def aclose(self) -> None:
        if self._judge:
            await self._judge.aclose()

    def _built_in(self, task: Task, answer: str) -> GradeFunction:
        check_gradable([task], self._settings)
        if task.rubric == LETTERS or (may_be_letters(task) and listed_letters(answer, "H")):
            return GRADERS["letters"]
        if last_option(task):
            return GRADERS["letter"]
        return self._judge.grade if self._judge else GRADERS.get(self._settings.grader, exact)


def _import_grader(reference: str) -> GradeFunction:
    return import_function(reference, "grader", "task", "answer", is_async=True)


def import_reward_function(reference: str) -> Callable[..., object]:
    return import_function(reference, "reward function", "task", "turns", "outcome")


def needs_judge(tasks: Sequence[Task], settings: Settings) -> bool:
    return settings.grader == "auto" and any(map(is_open, tasks))


def check_gradable(tasks: Sequence[Task], settings: Settings) -> None:
    """Refuse a bad custom grader or reward function, a bad rubric, and open answers with no judge.

    Exact match marks a right paraphrase wrong, so it never stands in for a judge unless the user chose it.
    """
    if is_reference(settings.grader):
        _import_grader(settings.grader)
    if settings.reward.function:
        import_reward_function(settings.reward.function)
    _check_rubrics(tasks)
    unset = _unset_variables(settings)
    if unset and needs_judge(tasks, settings):
        open_tasks = [task for task in tasks if is_open(task)]
        others = f" (and {len(open_tasks) - 1} more)" if len(open_tasks) > 1 else ""
        half_set = f" ({unset[0]} is not set)" if len(unset) == 1 else ""
        raise UserError(
            f"{open_tasks[0].origin}{others}: the answer is not a letter from A to D, and there is no judge for "
            f"open answers{half_set}. Set OPENAI_BASE_URL and OPENAI_MODEL, with OPENAI_API_KEY if the server wants "
            "a key, or set CONTEXTPILOT_GRADER=exact to grade them by exact match."
        )


def is_open(task: Task) -> bool:
    """Whether the task's answer is free text, and no choice among options."""
    return bool(task.answer) and not last_option(task)


def _check_rubrics(tasks: Sequence[Task]) -> None:
    faults = RowFaults()
    for task in tasks:
        problem = rubric_problem(task)
        if problem:
            faults.add(f"{task.origin}: {problem}", cause=task.rubric)
    problems = faults.problems("Rows with a bad rubric")
    if problems:
        raise Problems(problems)


def _unset_variables(settings: Settings) -> list[str]:
    values = {"OPENAI_BASE_URL": settings.judge.base_url, "OPENAI_MODEL": settings.judge.model}
    return [name for name, value in values.items() if not value]
