"""Accuracy and its interval, from each seed's outcome on each task."""

from typing import Any

import numpy as np

# Student's t at 97.5%, by degrees of freedom. Later ones take the last, which errs on the wide side.
_T = (0, 12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)


def outcomes(runs: list[dict[str, Any]], place: int) -> np.ndarray:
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
