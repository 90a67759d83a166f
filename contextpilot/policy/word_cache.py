"""Tokenizes a text word by word, from a table: most words of a new text have been seen before."""

from tokenizers import Tokenizer

from contextpilot.spaces import split_at_spaces

_WORDS = 200_000
_LONGEST_WORD = 48


class WordCache:
    """For a tokenizer that `splits_at_spaces`. When the table is full, it starts again. Threads may share it."""

    def __init__(self, tokenizer: Tokenizer, words: int = _WORDS) -> None:
        self._tokenizer = tokenizer
        self._tokenize = tokenizer.model.tokenize
        self._words = words
        self._known: dict[str, tuple[int, ...]] = {}

    def encode(self, text: str) -> tuple[int, ...]:
        first, *words = split_at_spaces(text)
        known = self._known
        if len(known) > self._words:
            known = self._known = {}
        token_ids = self._tokenizer.encode(first).ids
        for word in words:
            token_ids += known.get(word) or self._learn(word, known)
        return tuple(token_ids)

    def _learn(self, word: str, known: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
        if word.isascii() and word.isalpha():
            # No such tokenizer splits or changes plain letters, and Ġ is its byte for the space.
            token_ids = tuple([token.id for token in self._tokenize("Ġ" + word)])
        else:
            token_ids = tuple(self._tokenizer.encode(" " + word).ids)
        if len(word) <= _LONGEST_WORD:
            known[word] = token_ids
        return token_ids
