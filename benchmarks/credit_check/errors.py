"""An estimate's distance from the true gradient, whatever its scale."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

import numpy as np

from benchmarks.credit_check.world import Array

T = TypeVar("T")


@dataclass(frozen=True)
class Shares:
    """Of the mean squared length of a batch's estimate, on one instance."""

    mean: float
    """The part that is its mean, and not noise."""
    aligned: float
    """The part that is its mean's projection on the true gradient; 0 if it points away."""


def shares(gradients: Array, true: Array, batch_queries: float) -> Shares:
    """The square of a sample's mean holds the sample's own noise, which is taken out."""
    queries = len(gradients)
    mean, spread = gradients.mean(axis=0), gradients.var(axis=0, ddof=1).sum()
    along = gradients @ true.ravel() / np.linalg.norm(true)
    squared_mean = mean @ mean - spread / queries
    squared_along = along.mean() ** 2 - along.var(ddof=1) / queries if along.mean() > 0 else 0.0
    whole = squared_mean + spread / batch_queries
    return Shares(mean=float(squared_mean / whole), aligned=float(squared_along / whole))


def bias(found: Sequence[Shares]) -> float:
    """1 - cos² of the angle between the mean estimate and the true gradient. Near 0 it can come out below."""
    return 1 - fmean(each.aligned for each in found) / fmean(each.mean for each in found)


def variance(found: Sequence[Shares]) -> float:
    return 1 - fmean(each.mean for each in found)


def error(found: Sequence[Shares]) -> float:
    """The mean squared error at the best scale, as a share of the true gradient's squared length."""
    return 1 - fmean(each.aligned for each in found)


def with_standard_error(figure: Callable[[Sequence[T]], float], found: Sequence[T]) -> tuple[float, float]:
    """By the jackknife over instances, so it holds both their differences and the sampling noise."""
    without = [figure([*found[:place], *found[place + 1 :]]) for place in range(len(found))]
    return figure(found), float(np.std(without) * np.sqrt(len(found) - 1))
