"""Tokenizes a text word by word, from a table: most words of a new text have been seen before."""

from itertools import chain

from tokenizers import Tokenizer

from contextpilot.spaces import split_at_spaces

_WORDS = 200_000
_LONGEST_WORD = 48


class WordCache:
    """For a tokenizer that `splits_at_spaces`. When the table is full, it starts again. Threads may share it."""

    def __init__(self, tokenizer: Tokenizer, words: int = _WORDS) -> None:
        self._tokenizer = tokenizer
        self._words = words
        self._known: dict[str, list[int]] = {}

    def encode(self, text: str) -> tuple[int, ...]:
        first, *words = split_at_spaces(text)
        known, encode = self._known, self._tokenizer.encode
        if len(known) > self._words:
            known = self._known = {}
        found = [encode(first).ids]
        for word in words:
            if (token_ids := known.get(word)) is None:
                token_ids = encode(" " + word).ids
                if len(word) <= _LONGEST_WORD:
                    known[word] = token_ids
            found.append(token_ids)
        return tuple(chain.from_iterable(found))
