"""The KV cache's slots, one for each token, shared through a trie over all sequences, running or finished."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Slots = NDArray[np.int32]

_ROOT = -1
# Finding the least recently used is a sort, so it frees this share of the slots at once.
_EVICTED_SHARE = 1 / 16


class PrefixCache:
    """A sequence's slot table holds a reference to each of its slots, from `match` or `allocate` until `free`."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.available = capacity
        """Slots with no reference."""
        self._children: dict[tuple[int, int], int] = {}
        self._edges: dict[int, tuple[int, int]] = {}
        self._ref_counts = np.zeros(capacity, np.int32)
        self._last_use = np.zeros(capacity, np.int64)
        self._prefix_ids = np.zeros(capacity, np.int64)
        self._evicted: list[int] = []
        self._used_slots = 0
        self._clock = 1

    def __len__(self) -> int:
        return len(self._children)

    def prefix_id(self, slot: int) -> int:
        """Identify the prefix that ends in `slot`. Unlike a slot, an id is never reused."""
        return int(self._prefix_ids[slot])

    def match(self, slot_table: list[int], token_ids: Sequence[int]) -> None:
        """Extend a slot table over as many of its sequence's further tokens as are cached."""
        start = len(slot_table)
        slot = slot_table[-1] if slot_table else _ROOT
        for token_id in token_ids[start:]:
            if (slot, token_id) not in self._children:
                break
            slot = self._children[slot, token_id]
            slot_table.append(slot)
        matched = slot_table[start:]
        if len(matched) == 1:  # A decode step, for which array operations are too slow.
            self.available -= not self._ref_counts[slot]
            self._ref_counts[slot] += 1
        elif matched:
            self.available -= int(np.count_nonzero(self._ref_counts[matched] == 0))
            self._ref_counts[matched] += 1

    def allocate(self, slot_table: list[int], token_ids: Sequence[int]) -> None:
        """Extend a slot table with a new slot for each token. They are not cached, and at most `available`."""
        parent = slot_table[-1] if slot_table else _ROOT
        for token_id in token_ids:
            slot = self._take_slot()
            self._edges[slot] = (parent, token_id)
            self._children[parent, token_id] = slot
            self._ref_counts[slot] = 1
            self._clock += 1
            self._prefix_ids[slot] = self._clock
            slot_table.append(slot)
            parent = slot
        self.available -= len(token_ids)

    def free(self, slot_table: list[int]) -> None:
        slots = np.array(slot_table, np.int64)
        self._ref_counts[slots] -= 1
        self.available += int(np.count_nonzero(self._ref_counts[slots] == 0))
        # A token counts as used later than those after it, so that it is never evicted before them.
        self._clock += len(slot_table)
        self._last_use[slots] = self._clock - np.arange(len(slot_table))
        slot_table.clear()

    def _take_slot(self) -> int:
        if self._used_slots < self.capacity:
            self._used_slots += 1
            return self._used_slots - 1
        if not self._evicted:
            idle = np.flatnonzero(self._ref_counts == 0)
            oldest = idle[self._last_use[idle].argsort()[: 1 + int(self.capacity * _EVICTED_SHARE)]]
            self._evicted = sorted(oldest.tolist(), reverse=True)
            for slot in self._evicted:
                del self._children[self._edges.pop(slot)]
        return self._evicted.pop()
