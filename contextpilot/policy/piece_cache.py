"""Keeps the token ids of recent pieces of text, since a prompt that is rendered again is mostly the same pieces."""

from array import array
from collections.abc import Callable, Sequence

# Forty episodes of 24,000 tokens.
_CHARS = 4_000_000
_ENTRY_CHARS = 100


class PieceCache:
    """Two generations, each of about `chars`: when the young one is full, the old one goes. Threads may share it."""

    def __init__(self, chars: int = _CHARS) -> None:
        self._chars = chars
        self._young: dict[str, Sequence[int]] = {}
        self._old: dict[str, Sequence[int]] = {}
        self._used = 0

    def get(self, piece: str, encode: Callable[[str], list[int]]) -> Sequence[int]:
        if (token_ids := self._young.get(piece)) is not None:
            return token_ids
        token_ids = self._old.get(piece) or array("I", encode(piece))
        if (size := len(piece) + _ENTRY_CHARS) <= self._chars:
            if self._used + size > self._chars:
                self._old, self._young, self._used = self._young, {}, 0
            self._young[piece] = token_ids
            self._used += size
        return token_ids
