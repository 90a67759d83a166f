"""95% confidence intervals in which the task is the unit, since trials of one task are not independent."""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist, fmean, pvariance, variance

from contextpilot.rollout.tree import Record

_Z = NormalDist().inv_cdf(0.975)


class Estimate(Record):
    value: float
    low: float
    high: float


def accuracy(tasks: Sequence[Sequence[bool]]) -> Estimate:
    """The mean of the tasks' pass rates, with Wilson's interval at the number of trials that they are worth."""
    rates = [fmean(trials) for trials in tasks]
    mean, count = fmean(rates), float(len(rates))
    if 0 < mean < 1 and count > 1:
        # From one trial a task, where a task's trials always agree, up to all trials, where they are independent.
        independent = count**2 / sum(1 / len(trials) for trials in tasks)
        spread = variance(rates) / count
        count = min(independent, max(count, mean * (1 - mean) / spread)) if spread else independent
    centre = (mean + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    reach = _Z * sqrt(mean * (1 - mean) / count + (_Z / (2 * count)) ** 2) / (1 + _Z**2 / count)
    # Rounding must not leave the mean outside.
    return Estimate(value=mean, low=min(mean, max(0, centre - reach)), high=max(mean, min(1, centre + reach)))


def paired_difference(differences: Sequence[float]) -> Estimate:
    """Bonett and Price's interval: one made-up win and one loss keep a few agreeing tasks from looking certain."""
    padded = [*differences, 1.0, -1.0]
    centre, reach = fmean(padded), _Z * sqrt(pvariance(padded) / len(padded))
    return Estimate(value=fmean(differences), low=max(-1, centre - reach), high=min(1, centre + reach))
