"""Rows in the order of their prefix tree, and that order cut into packs under a token budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import torch


@dataclass(frozen=True)
class TokenRow:
    token_ids: torch.Tensor
    trained: torch.Tensor
    """The places of the tokens that are scored, ascending. The first token has none before it, and is never one."""

    @classmethod
    def of(cls, token_ids: torch.Tensor, mask: torch.Tensor) -> Self:
        """`mask` covers the end of the row, as a response's does."""
        trained = mask.nonzero()[:, 0] + len(token_ids) - len(mask)
        if len(trained) and trained[0] < 1:
            raise ValueError("A row needs a token before its first trained one")
        return cls(token_ids, trained)

    @property
    def inputs(self) -> torch.Tensor:
        """What the model must read: nothing from the last trained token on."""
        return self.token_ids[: int(self.trained[-1]) if len(self.trained) else 0]


@dataclass(frozen=True)
class Order:
    """Sorted, no row shares more with any earlier row than with the one before it."""

    rows: list[int]
    lengths: list[int]
    shared: list[int]
    """With the row before."""

    @classmethod
    def of(cls, sequences: Sequence[torch.Tensor]) -> Self:
        rows = sorted(range(len(sequences)), key=lambda row: sequences[row].numpy().tobytes())
        shared = [_shared_length(sequences[first], sequences[second]) for first, second in pairwise(rows)]
        return cls(rows, [len(sequences[row]) for row in rows], [0, *shared][: len(rows)])

    def distinct_tokens(self, start: int = 0, stop: int | None = None) -> int:
        """Of the rows at these places, in a pack of their own."""
        return sum(self.lengths[start:stop]) - sum(self.shared[start + 1 : stop])


def _shared_length(first: torch.Tensor, second: torch.Tensor) -> int:
    length = min(len(first), len(second))
    differs = (first[:length] != second[:length]).numpy()
    return int(differs.argmax()) if differs.any() else length


def cut_packs(order: Order, budget: int) -> list[range]:
    """The places of each pack. Each cut repeats a prefix, so they fall where the fewest tokens are repeated."""
    if (longest := max(order.lengths)) > budget:
        raise ValueError(f"A row of {longest} tokens does not fit a pack of {budget}")
    # For the rows before each place: the repeated tokens and the packs at best, and where the last of them starts.
    best = [(0, 0, 0)]
    for stop in range(1, len(order.rows) + 1):
        choices, new_tokens = [], 0
        for start in reversed(range(stop)):
            new_tokens += order.lengths[start] - order.shared[start]
            if new_tokens + order.shared[start] > budget:
                break
            choices.append((best[start][0] + order.shared[start], best[start][1] + 1, start))
        best.append(min(choices))
    packs, stop = [], len(order.rows)
    while stop:
        packs.append(range(best[stop][2], stop))
        stop = packs[-1].start
    return packs[::-1]


def cut_further(order: Order, packs: Sequence[range], count: int) -> list[range]:
    """`count` packs, since ranks must make the same number of passes. The largest are halved."""
    packs = list(packs)
    while len(packs) < count:
        largest = max((pack for pack in packs if len(pack) > 1), key=lambda p: order.distinct_tokens(p.start, p.stop))
        place, half = packs.index(largest), len(largest) // 2
        packs[place : place + 1] = largest[:half], largest[half:]
    return packs
