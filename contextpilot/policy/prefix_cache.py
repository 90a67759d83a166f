"""Keys and values of recent sequences, so that an episode's next turn computes only its new tokens."""

from collections import OrderedDict
from collections.abc import Sequence

import torch


class PrefixCache:
    """States have the shape (layers, 2, heads, tokens, head size). The least recently used leave first."""

    def __init__(self, max_bytes: int, max_entries: int = 256) -> None:
        self._max_bytes = max_bytes
        self._max_entries = max_entries
        self._states: OrderedDict[tuple[int, ...], torch.Tensor] = OrderedDict()
        self.bytes = 0

    def longest_prefix(self, token_ids: Sequence[int]) -> torch.Tensor | None:
        """The state of the longest known prefix of `token_ids`."""
        wanted = tuple(token_ids)
        best, length = None, 0
        for known in self._states:
            if known[: length + 1] == wanted[: length + 1] and (shared := _shared_length(known, wanted)) > length:
                best, length = known, shared
        if best is None:
            return None
        self._states.move_to_end(best)
        return self._states[best][..., :length, :]

    def add(self, token_ids: Sequence[int], state: torch.Tensor) -> None:
        key = tuple(token_ids)
        if key not in self._states:
            self._states[key] = state
            self.bytes += state.nbytes
        while self.bytes > self._max_bytes or len(self._states) > self._max_entries:
            self.bytes -= self._states.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        self._states.clear()
        self.bytes = 0


def _shared_length(first: tuple[int, ...], second: tuple[int, ...]) -> int:
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low
