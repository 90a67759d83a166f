"""Which trees a page holds when it cannot hold them all."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def spread_out(items: Sequence[T]) -> list[T]:
    """The last, the first, then the middles of ever smaller gaps: wherever it is cut, the start is evenly spread."""
    places, parts = dict.fromkeys([len(items) - 1, 0] if items else []), 2
    while len(places) < len(items):
        places |= dict.fromkeys(part * (len(items) - 1) // parts for part in range(1, parts, 2))
        parts *= 2
    return [items[place] for place in places]


def in_turn(groups: Iterable[Sequence[T]]) -> Iterator[T]:
    """The first of each group, then the second of each, and so on."""
    return (item for items in zip_longest(*groups) for item in items if item is not None)


def within(budget: float, order: Iterable[Path], sizes: Mapping[Path, int]) -> set[Path]:
    """The first files that fit, and at least one. It stops at one that does not, so as to favour no small trees."""
    chosen: set[Path] = set()
    for path in order:
        budget -= sizes[path]
        if budget < 0 and chosen:
            break
        chosen.add(path)
    return chosen
