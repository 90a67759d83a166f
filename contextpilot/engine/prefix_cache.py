"""Which slot holds the keys and values of which token: a trie over all sequences, running or finished."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Slots = NDArray[np.int32]

_ROOT = -1
# Finding the least recently used is a sort, so it frees this share of the slots at once.
_EVICTED_SHARE = 1 / 16


class PrefixCache:
    """A path is the slots of a sequence's tokens. It is held from `follow` or `grow` until `release`."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.available = capacity
        """Slots that no path holds."""
        self._children: dict[tuple[int, int], int] = {}
        self._edges: dict[int, tuple[int, int]] = {}
        self._holders = np.zeros(capacity, np.int32)
        self._last_use = np.zeros(capacity, np.int64)
        self._serials = np.zeros(capacity, np.int64)
        self._freed: list[int] = []
        self._touched = 0
        self._clock = 1

    def __len__(self) -> int:
        return len(self._children)

    def serial(self, slot: int) -> int:
        """Names the sequence that ends in `slot`. Unlike a slot, it is never given to another."""
        return int(self._serials[slot])

    def follow(self, path: list[int], token_ids: Sequence[int]) -> None:
        """Extend `path` over as many of its sequence's further tokens as are known."""
        start, slot, child = len(path), path[-1] if path else _ROOT, self._children.get
        for token_id in token_ids[start:]:
            found = child((slot, token_id))
            if found is None:
                break
            path.append(slot := found)
        if len(path) == start + 1:  # A decoding step, for which array operations are too slow.
            self.available -= not self._holders[slot]
            self._holders[slot] += 1
        elif len(path) > start:
            slots = np.array(path[start:])
            self.available -= int(np.count_nonzero(self._holders[slots] == 0))
            self._holders[slots] += 1

    def grow(self, path: list[int], token_ids: Sequence[int]) -> None:
        """Give a slot to each of `token_ids`, which come after `path`, are not known, and are at most `available`."""
        parent = path[-1] if path else _ROOT
        for token_id in token_ids:
            slot = self._take_slot()
            self._edges[slot] = edge = (parent, token_id)
            self._children[edge] = parent = slot
            self._holders[slot] = 1
            self._serials[slot] = self._clock = self._clock + 1
            path.append(slot)
        self.available -= len(token_ids)

    def release(self, path: list[int]) -> None:
        slots = np.array(path, np.int64)
        self._holders[slots] -= 1
        self.available += int(np.count_nonzero(self._holders[slots] == 0))
        # A token counts as used later than those after it, so that it never leaves before them.
        self._clock += len(path)
        self._last_use[slots] = self._clock - np.arange(len(path))
        path.clear()

    def _take_slot(self) -> int:
        if self._touched < self.capacity:
            self._touched += 1
            return self._touched - 1
        if not self._freed:
            idle = np.flatnonzero(self._holders == 0)
            oldest = idle[self._last_use[idle].argsort()[: 1 + int(self.capacity * _EVICTED_SHARE)]]
            self._freed = sorted(oldest.tolist(), reverse=True)
            for slot in self._freed:
                del self._children[self._edges.pop(slot)]
        return self._freed.pop()
