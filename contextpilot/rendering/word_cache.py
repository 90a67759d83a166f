"""Tokenizes a text word by word, from a table: most words of a new text have been seen before."""

import re

from tokenizers import Tokenizer

from contextpilot.spaces import split_at_spaces

_WORDS = 200_000
_LONGEST_WORD = 48
# Letters and what follows them. Every such tokenizer ends letters at one of these marks, but not at a `'`.
_PUNCTUATED = re.compile(r'([A-Za-z]+)([.,;:!?"()\\*_-].*)', re.DOTALL)

_Table = dict[str | tuple[str], tuple[int, ...]]
"""By word, and by the ending of a punctuated word in a tuple."""


class WordCache:
    """For a tokenizer that `splits_at_spaces`. When the table is full, it starts again. Threads may share it."""

    def __init__(self, tokenizer: Tokenizer, words: int = _WORDS) -> None:
        self._tokenizer = tokenizer
        self._tokenize = tokenizer.model.tokenize
        self._words = words
        self._known: _Table = {}

    def encode(self, text: str) -> tuple[int, ...]:
        first, *words = split_at_spaces(text)
        known = self._known
        if len(known) > self._words:
            known = self._known = {}
        token_ids = self._tokenizer.encode(first).ids
        find = known.get
        for word in words:
            token_ids += find(word) or self._learn(word, known)
        return tuple(token_ids)

    def _learn(self, word: str, known: _Table) -> tuple[int, ...]:
        if len(word) > _LONGEST_WORD:
            return tuple(self._tokenizer.encode(" " + word).ids)
        if word.isascii() and word.isalpha():
            # No such tokenizer splits or changes plain letters, and Ġ is its byte for the space.
            token_ids = tuple([token.id for token in self._tokenize("Ġ" + word)])
        elif parts := _PUNCTUATED.fullmatch(word):
            letters, ending = parts.groups()
            if (ending,) not in known:
                known[ending,] = tuple(self._tokenizer.encode(ending).ids)
            token_ids = (known.get(letters) or self._learn(letters, known)) + known[ending,]
        else:
            token_ids = tuple(self._tokenizer.encode(" " + word).ids)
        known[word] = token_ids
        return token_ids
