"""The order in which a page takes trees, so that it has a fair sample whenever it is full."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import TypeVar

T = TypeVar("T")


def spread_out(items: Sequence[T]) -> list[T]:
    """Reorder items so that any prefix is evenly spread: the last, the first, then the middles of the gaps."""
    indices = dict.fromkeys([len(items) - 1, 0] if items else [])
    parts = 2
    while len(indices) < len(items):
        indices |= dict.fromkeys(part * (len(items) - 1) // parts for part in range(1, parts, 2))
        parts *= 2
    return [items[index] for index in indices]


def interleave(groups: Iterable[Iterable[T]]) -> Iterator[T]:
    """The first of each group, then the second of each, and so on."""
    return (item for items in zip_longest(*groups) for item in items if item is not None)
