"""Keeps the token ids of recent pieces of a prompt, since a prompt that is rendered again is mostly the same pieces."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Piece = TypeVar("Piece", str, tuple[str, ...])

# Forty episodes of 24,000 tokens.
_CHARS = 4_000_000
_ENTRY_CHARS = 100


class PieceCache:
    """Two generations, each of about `chars`: when the young one is full, the old one goes. Threads may share it."""

    def __init__(self, chars: int = _CHARS) -> None:
        self._chars = chars
        self._young: dict[object, Sequence[int]] = {}
        self._old: dict[object, Sequence[int]] = {}
        self._used = 0

    def get(self, piece: Piece, encode: Callable[[Piece], Sequence[int]]) -> Sequence[int]:
        """A piece is a text, or the texts that it is made from."""
        if (token_ids := self._young.get(piece)) is not None:
            return token_ids
        token_ids = self._old.get(piece) or tuple(encode(piece))
        chars = len(piece) if isinstance(piece, str) else sum(map(len, piece))
        if (size := max(chars, len(token_ids)) + _ENTRY_CHARS) <= self._chars:
            if self._used + size > self._chars:
                self._old, self._young, self._used = self._young, {}, 0
            self._young[piece] = token_ids
            self._used += size
        return token_ids
