"""Grades an episode that has ended, and computes its reward: the same in training, the filter and evaluation."""

import math
from collections.abc import Sequence
from numbers import Real

from contextpilot.errors import RefusedError, ServiceError, UserError
from contextpilot.grading.grader import Grader, import_reward_function
from contextpilot.rollout.tree import Failure, StopReason, Turn
from contextpilot.settings import RewardSettings
from contextpilot.tasks.task import Task

PARTS = ("outcome", "no_call_penalty", "error_penalty", "token_cost", "function")


def reward_parts(turns: Sequence[Turn], outcome: float, settings: RewardSettings) -> dict[str, float]:
    """The terms of the reward. A penalty counts once: a right answer with two tool errors earns 1 - 0.5."""
    stop_reason = turns[-1].stop_reason
    has_error = any(turn.tool_error for turn in turns) or stop_reason in ("turn_limit", "token_limit")
    generated = sum(len(turn.output) for turn in turns if not turn.inserted)
    return {
        "outcome": outcome,
        "no_call_penalty": -settings.no_call_penalty * (stop_reason == "no_call"),
        "error_penalty": -settings.error_penalty * has_error,
        "token_cost": -settings.token_cost * generated / 1000,
    }


class Scorer:
    def __init__(self, grader: Grader, settings: RewardSettings) -> None:
        self._grader = grader
        self._settings = settings
        self._function = import_reward_function(settings.function) if settings.function else None

    async def scored(self, turns: Sequence[Turn], stop_reason: StopReason, task: Task) -> Turn:
        """Returns the last of an episode's turns with its stop reason and, unless it cannot be graded, its reward."""
        if turns[-1].failure:
            return turns[-1]
        last = turns[-1].model_copy(update={"stop_reason": stop_reason})
        if not task.answer:
            return last
        try:
            outcome = 0.0 if last.answer is None else await self._grader.grade(task, last.answer)
        except ServiceError as error:
            return unscored(last, stop_reason, error)
        last = last.model_copy(update={"correct": outcome == 1})
        ended = [*turns[:-1], last]
        if self._function:
            reward = self._users_reward(task, ended, outcome)
            parts = {"outcome": outcome, "function": reward - outcome}
        else:
            parts = reward_parts(ended, outcome, self._settings)
            reward = sum(parts.values())
        nonzero = {name: value for name, value in parts.items() if value}
        return last.model_copy(update={"reward": reward, "reward_parts": nonzero})

    def _users_reward(self, task: Task, turns: list[Turn], outcome: float) -> float:
        assert self._function
        culprit = f"The reward function {self._settings.function}, on the task {task.id!r},"
        try:
            reward = self._function(task, turns, outcome)
        except Exception as error:
            raise UserError(f"{culprit} raised {type(error).__name__}: {error}") from error
        if not isinstance(reward, Real) or not math.isfinite(reward):
            raise UserError(f"{culprit} returned {reward!r}, which is not a finite number.")
        return float(reward)


def unscored(last: Turn, stop_reason: StopReason, error: ServiceError) -> Turn:
    """Returns an episode's last turn with the failure that takes the place of a reward."""
    failure = Failure(service=error.service, problem=error.problem, refused=isinstance(error, RefusedError))
    return last.model_copy(update={"stop_reason": stop_reason, "failure": failure})
