"""Grades an episode that has ended, and computes its reward."""

from contextpilot.errors import RefusedError, ServiceError
from contextpilot.grading.grader import Grader
from contextpilot.rollout.tree import Failure, StopReason, Turn
from contextpilot.tasks.task import Task

NO_CALL_PENALTY = 0.5
ERROR_PENALTY = 0.5


def episode_reward(*, correct: bool, stop_reason: StopReason, tool_error: bool) -> float:
    """1 for a right answer, less each penalty at most once: right after two tool errors is 0.5."""
    reward = float(correct)
    if stop_reason == "no_call":
        reward -= NO_CALL_PENALTY
    if tool_error or stop_reason in ("turn_limit", "token_limit"):
        reward -= ERROR_PENALTY
    return reward


async def scored(last: Turn, stop_reason: StopReason, task: Task, grader: Grader, *, tool_error: bool = False) -> Turn:
    """Returns an episode's last turn with its stop reason and, unless it cannot be graded, its reward."""
    if last.failure:
        return last
    if not task.answer:
        return last.model_copy(update={"stop_reason": stop_reason})
    try:
        correct = last.answer is not None and await grader.is_correct(task, last.answer)
    except ServiceError as error:
        return unscored(last, stop_reason, error)
    reward = episode_reward(correct=correct, stop_reason=stop_reason, tool_error=tool_error)
    return last.model_copy(update={"stop_reason": stop_reason, "correct": correct, "reward": reward})


def unscored(last: Turn, stop_reason: StopReason, error: ServiceError) -> Turn:
    """Returns an episode's last turn with the failure that takes the place of a reward."""
    failure = Failure(service=error.service, problem=error.problem, refused=isinstance(error, RefusedError))
    return last.model_copy(update={"stop_reason": stop_reason, "failure": failure})
