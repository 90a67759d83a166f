"""Rows as one sequence: their prefix tree, depth first. A token's position is its depth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch.nn.functional import pad

from contextpilot.packing.prefixes import Order, TokenRow


class Stretch(NamedTuple):
    """Tokens `start:stop` with no fork among them. Each is seen by itself and by the later tokens before `end`."""

    start: int
    stop: int
    end: int


@dataclass(frozen=True)
class Pack:
    """The distinct tokens of some rows, and where to read each trained token's log-prob."""

    token_ids: torch.Tensor
    positions: torch.Tensor
    stretches: list[Stretch]
    predictors: torch.Tensor
    """For each trained token, row by row: the index in the pack of the token before it."""
    targets: torch.Tensor
    """Those trained tokens."""

    @classmethod
    def of(cls, rows: Sequence[TokenRow]) -> Self:
        inputs = [row.inputs for row in rows]
        order = Order.of(inputs)
        token_ids, positions, predictors = [], [], {}
        path, size = torch.empty(0, dtype=torch.long), 0
        for row, length, shared in zip(order.rows, order.lengths, order.shared, strict=True):
            token_ids.append(inputs[row][shared:])
            positions.append(torch.arange(shared, length))
            path = torch.cat((path[:shared], torch.arange(size, size + length - shared)))
            predictors[row] = path[rows[row].trained - 1]
            size += length - shared
        by_row = torch.cat([predictors[row] for row in range(len(rows))])
        targets = torch.cat([row.token_ids[row.trained] for row in rows])
        if not size:
            # A rank with nothing to score still has to take part in the pass.
            token = torch.zeros(1, dtype=torch.long)
            return cls(token, token, [Stretch(0, 1, 1)], by_row, targets)
        return cls(torch.cat(token_ids), torch.cat(positions), _stretches(order), by_row, targets)

    def padded(self, multiple: int) -> Self:
        """Fill the pack up to a multiple of this many tokens, with a stretch that no other token sees."""
        size, padding = len(self.token_ids), -len(self.token_ids) % multiple
        if not padding:
            return self
        token_ids, positions = (pad(values, (0, padding)) for values in (self.token_ids, self.positions))
        stretches = [*self.stretches, Stretch(size, size + padding, size + padding)]
        return replace(self, token_ids=token_ids, positions=positions, stretches=stretches)

    @property
    def ends(self) -> torch.Tensor:
        """Where each token's subtree ends: token q attends to token k when k <= q < ends[k]."""
        starts, stops, ends = torch.tensor(self.stretches).T
        return ends.repeat_interleave(stops - starts)


def _stretches(order: Order) -> list[Stretch]:
    """Walk the rows in order, and close the stretches that a row does not share with the one before it."""
    path: list[range] = []
    closed: list[Stretch] = []
    size = depth = 0
    for length, shared in zip([*order.lengths, 0], [*order.shared, 0], strict=True):
        while depth > shared:
            last = path.pop()
            kept = max(0, len(last) - (depth - shared))
            closed.append(Stretch(last.start + kept, last.stop, size))
            depth -= len(last) - kept
            if kept:
                path.append(last[:kept])
        if length > shared:
            start = path.pop().start if path and path[-1].stop == size else size
            size, depth = size + length - shared, length
            path.append(range(start, size))
    return sorted(closed)
