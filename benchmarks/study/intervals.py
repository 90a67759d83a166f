"""Accuracy, the tokens that it took, and their intervals, from each seed's outcome on each task."""

import math
from typing import Any

import numpy as np

Runs = list[dict[str, Any]]
"""An arm's figures, by seed."""

_RESAMPLES = 2000
# Student's t at 97.5%, by degrees of freedom. Later ones take the last, which errs on the wide side.
_T = (0, 12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)


def outcomes(runs: Runs, place: int) -> np.ndarray:
    """1 or 0, by seed and task, at one of the runs' validations."""
    return as_array([run["validations"][place]["solved"] for run in runs])


def as_array(by_seed: list[str]) -> np.ndarray:
    return np.array([list(map(float, solved)) for solved in by_seed])


def interval(by_seed_and_task: np.ndarray) -> tuple[float, float, float]:
    """The mean in percent, with a 95% interval: the normal one over tasks and Student's over seeds, in quadrature."""
    seeds, tasks = by_seed_and_task.shape
    over_tasks = 1.96 * by_seed_and_task.mean(0).std(ddof=1) / tasks**0.5
    over_seeds = _T[min(seeds, len(_T)) - 1] * by_seed_and_task.mean(1).std(ddof=1) / seeds**0.5 if seeds > 1 else 0
    mean, margin = 100 * float(by_seed_and_task.mean()), 100 * float(np.hypot(over_tasks, over_seeds))
    return mean, mean - margin, mean + margin


def tokens_at_tests(runs: Runs) -> np.ndarray:
    """The tokens generated so far, by seed and validation."""
    return np.array(
        [[sum(run["steps"]["generated_tokens"][: each["step"]]) for each in run["validations"]] for run in runs]
    )


def share_of_tokens(runs: Runs, baseline: Runs) -> tuple[float, float, float]:
    """The share of the baseline's tokens after which an arm's mean accuracy first reaches the baseline's final one.

    The 95% interval is a bootstrap over seeds and tasks, the same for both. An arm that never gets there has infinity.
    """
    curves = np.stack([outcomes(runs, place) for place in range(len(runs[0]["validations"]))], axis=-1)
    goal, tokens, budgets = outcomes(baseline, -1), tokens_at_tests(runs), tokens_at_tests(baseline)[:, -1]

    def share(seeds: np.ndarray, tasks: np.ndarray) -> float:
        chosen = np.ix_(seeds, tasks)
        needed = _first_crossing(tokens[seeds].mean(0), curves[chosen].mean((0, 1)), goal[chosen].mean())
        return needed / budgets[seeds].mean()

    chance = np.random.default_rng(0)
    seeds, tasks = (np.arange(size) for size in goal.shape)
    resampled = [share(chance.choice(seeds, len(seeds)), chance.choice(tasks, len(tasks))) for _ in range(_RESAMPLES)]
    low, high = np.quantile(resampled, [0.025, 0.975], method="nearest")
    return share(seeds, tasks), low, high


def _first_crossing(tokens: np.ndarray, accuracies: np.ndarray, goal: float) -> float:
    """Interpolates between the last validation below the goal and the first that reaches it."""
    for place, accuracy in enumerate(accuracies):
        if accuracy >= goal:
            around = slice(max(0, place - 1), place + 1)
            return float(np.interp(goal, accuracies[around], tokens[around]))
    return math.inf
