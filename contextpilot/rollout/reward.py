"""The reward of a finished episode."""

from contextpilot.rollout.tree import StopReason

FORMAT_PENALTY = 0.5
FAILURE_PENALTY = 0.5


def episode_reward(*, correct: bool, stop_reason: StopReason, tool_error: bool) -> float:
    failed = tool_error or stop_reason in ("turn_limit", "token_limit")
    return correct - FORMAT_PENALTY * (stop_reason == "no_call") - FAILURE_PENALTY * failed
