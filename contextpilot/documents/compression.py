"""Shorten a text to a share of its words."""

import asyncio
import math
import re
from bisect import bisect_left
from collections import Counter
from itertools import pairwise
from statistics import fmean
from typing import Protocol

from contextpilot.documents.boundaries import LINE_END, SENTENCE_END
from contextpilot.documents.words import MARKS, UNSPACED, terms

# A word with its punctuation. The bound lets a run with no spaces, such as packed JSON, shrink as well.
_PIECE = re.compile(rf"(?:[{UNSPACED}]|[^\s{UNSPACED}]{{1,32}})[{MARKS}，。、；：！？”’」』）]*")
_FACT_BONUS = 1.0


class Compressor(Protocol):
    async def compress(self, text: str, percent: float) -> str:
        """About `percent` (above 0, up to 100) of the text's words."""
        ...


class ExtractiveCompressor:
    """Keeps the sentences richest in rare words, names and numbers, in their order. The last one chosen is cut."""

    async def compress(self, text: str, percent: float) -> str:
        if not 0 < percent <= 100:
            raise ValueError(f"percent must be above 0 and at most 100, not {percent}")
        return await asyncio.to_thread(_extract, text, percent)


def _extract(text: str, percent: float) -> str:
    pieces = list(_PIECE.finditer(text))
    budget = max(1, round(len(pieces) * percent / 100))
    if budget >= len(pieces):
        return text
    worth = _worth([piece[0] for piece in pieces])
    ranked = sorted(_sentences(text, pieces), key=lambda sentence: -fmean(worth[place] for place in sentence))
    kept = sorted([place for sentence in ranked for place in sentence][:budget])
    parts = [pieces[kept[0]][0]]
    for previous, place in pairwise(kept):
        gap = text[pieces[previous].end() : pieces[place].start()]
        if place > previous + 1:
            gap = " " if re.search(r"\s", gap) else ""
        parts.append(gap + pieces[place][0])
    return "".join(parts)


def _worth(words: list[str]) -> list[float]:
    keys = [tuple(terms(word)) for word in words]
    counts = Counter(keys)
    return [
        math.log(len(words) / counts[key]) + _FACT_BONUS * _looks_like_fact(word) if key else 0.0
        for word, key in zip(words, keys, strict=True)
    ]


def _looks_like_fact(word: str) -> bool:
    return any(character.isupper() or character.isdigit() for character in word)


def _sentences(text: str, pieces: list[re.Match[str]]) -> list[range]:
    """Each sentence or line, as the places of its pieces."""
    starts = [piece.start() for piece in pieces]
    ends = {bisect_left(starts, found.end()) for end in (SENTENCE_END, LINE_END) for found in end.finditer(text)}
    return [range(first, last) for first, last in pairwise(sorted({0, len(pieces)} | ends))]
