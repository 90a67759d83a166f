"""Rows in the order of their prefix tree, and that order cut into packs under a token budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import torch


@dataclass(frozen=True)
class TokenRow:
    """A row's tokens, and which of them carry loss."""

    token_ids: torch.Tensor
    trained: torch.Tensor
    """Indices of the tokens that are scored, ascending. The first token has none before it, and is never one."""

    @classmethod
    def of(cls, token_ids: torch.Tensor, mask: torch.Tensor) -> Self:
        """Build a row from a loss mask that covers its end, as a response mask does."""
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
    """Rows in sorted order, in which none shares more with an earlier row than with the one just before it."""

    rows: list[int]
    lengths: list[int]
    shared: list[int]
    """Length of the prefix shared with the previous row."""

    @classmethod
    def of(cls, sequences: Sequence[torch.Tensor]) -> Self:
        rows = sorted(range(len(sequences)), key=lambda row: sequences[row].numpy().tobytes())
        shared = [_shared_length(sequences[first], sequences[second]) for first, second in pairwise(rows)]
        return cls(rows, [len(sequences[row]) for row in rows], [0, *shared][: len(rows)])

    def distinct_tokens(self, start: int = 0, stop: int | None = None) -> int:
        """The size of a pack of the sorted rows `start:stop`."""
        return sum(self.lengths[start:stop]) - sum(self.shared[start + 1 : stop])


def _shared_length(first: torch.Tensor, second: torch.Tensor) -> int:
    length = min(len(first), len(second))
    differs = (first[:length] != second[:length]).numpy()
    return int(differs.argmax()) if differs.any() else length


def cut_packs(order: Order, budget: int) -> list[range]:
    """Cut the sorted rows into packs. A cut repeats a prefix, so cuts fall where the fewest tokens are repeated."""
    longest = max(order.lengths)
    if longest > budget:
        raise ValueError(f"A row of {longest} tokens does not fit a pack of {budget}")
    # best[i] is the best cutting of the first i rows: (repeated tokens, packs, where the last pack starts).
    best = [(0, 0, 0)]
    for stop in range(1, len(order.rows) + 1):
        choices, new_tokens = [], 0
        for start in reversed(range(stop)):
            new_tokens += order.lengths[start] - order.shared[start]
            if new_tokens + order.shared[start] > budget:
                break
            repeated, count, _ = best[start]
            choices.append((repeated + order.shared[start], count + 1, start))
        best.append(min(choices))
    packs, stop = [], len(order.rows)
    while stop:
        packs.append(range(best[stop][2], stop))
        stop = packs[-1].start
    return packs[::-1]


def cut_evenly(order: Order, budget: int, count: int) -> list[range]:
    """Cut the sorted rows into `count` packs of about one size, the largest first.

    Ranks move in lockstep: all make as many passes, and each pass takes as long as the largest of their packs.
    The least sum of squared sizes is both even and sparing with repeated prefixes.
    """
    shared = torch.tensor([*order.shared, 0], dtype=torch.float64)
    new_tokens = (torch.tensor([0, *order.lengths]) - shared.roll(1)).cumsum(0)
    sizes = new_tokens - new_tokens[:, None] + shared[:, None]  # Of the pack from one row up to another.
    is_pack = torch.ones_like(sizes, dtype=torch.bool).triu(1) & (sizes <= budget)
    costs = torch.where(is_pack, sizes**2, torch.inf)
    # After each round, best[i] is the cost of the first i rows in one more pack.
    best, starts = costs[0], []
    for _ in range(count - 1):
        best, last_start = (best[:, None] + costs).min(0)
        starts.append(last_start)
    if best[-1].isinf():
        raise ValueError(f"{len(order.rows)} rows do not make {count} packs of at most {budget} tokens")
    cuts = [len(order.rows)]
    for last_start in reversed(starts):
        cuts.append(int(last_start[cuts[-1]]))
    packs = [range(start, stop) for stop, start in pairwise([*cuts, 0])]
    return sorted(packs, key=lambda pack: -order.distinct_tokens(pack.start, pack.stop))
