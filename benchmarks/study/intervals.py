"""Accuracy and its interval, from each seed's outcome on each task."""

from typing import Any

import numpy as np

_DRAWS = 4000


def outcomes(runs: list[dict[str, Any]], place: int) -> np.ndarray:
    """1 or 0, by seed and task, at one of the runs' validations."""
    return np.array([list(map(float, run["validations"][place]["solved"])) for run in runs])


def interval(by_seed_and_task: np.ndarray) -> tuple[float, float, float]:
    """The mean in percent, with a 95% bootstrap interval that draws both seeds and tasks anew."""
    chance = np.random.default_rng(0)
    seeds, tasks = (chance.multinomial(n, np.full(n, 1 / n), _DRAWS) / n for n in by_seed_and_task.shape)
    low, high = np.percentile(((seeds @ by_seed_and_task) * tasks).sum(1), [2.5, 97.5])
    return 100 * float(by_seed_and_task.mean()), 100 * float(low), 100 * float(high)
