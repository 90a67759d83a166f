"""Counts of what the services were asked, for the run's metrics."""

from collections import defaultdict


class Usage(defaultdict[str, float]):
    """Sums, under names such as `judge/calls`."""

    def __init__(self) -> None:
        super().__init__(float)

    def drain(self) -> dict[str, float]:
        """Return the sums, and reset them."""
        sums = dict(self)
        self.clear()
        return sums
