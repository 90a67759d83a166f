"""Tokenizes a text word by word, from a table: most words of a new text have been seen before."""

import re
from collections.abc import Mapping
from itertools import chain
from typing import Any

from tokenizers import Tokenizer

# The patterns of Qwen and of Llama 3. Like GPT-2's, they never join a space to what precedes it, or look back.
_PATTERNS = [
    rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in (r"\p{N}", r"\p{N}{1,3}")
]
# Regex engines disagree on whether U+180E is white space.
_split = re.compile(r" (?<=[^\s\u180e] )").split
_WORDS = 200_000
_LONGEST_WORD = 48


def splits_at_spaces(spec: Mapping[str, Any]) -> bool:
    """Whether the tokenizer of this tokenizer.json is sure to give a text the tokens of its words, joined."""
    if spec["normalizer"] not in (None, {"type": "NFC"}) or not spec["pre_tokenizer"] or spec["model"].get("dropout"):
        return False
    splits = False
    for step in spec["pre_tokenizer"].get("pretokenizers", [spec["pre_tokenizer"]]):
        match step:
            case {"type": "ByteLevel", "add_prefix_space": False}:
                return splits or step["use_regex"]
            case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"} if pattern in _PATTERNS:
                splits = True
            case {"type": "Digits"}:
                pass
            case _:
                return False
    return False


class WordCache:
    """For a tokenizer that `splits_at_spaces`. When the table is full, it starts again. Threads may share it."""

    def __init__(self, tokenizer: Tokenizer, words: int = _WORDS) -> None:
        self._tokenizer = tokenizer
        self._words = words
        self._known: dict[str, list[int]] = {}

    def encode(self, text: str) -> tuple[int, ...]:
        first, *words = _split(text)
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
