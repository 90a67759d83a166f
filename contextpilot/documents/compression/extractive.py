"""Compression by rule, with no model."""

import asyncio
import math
import re
from bisect import bisect_left
from collections import Counter
from itertools import chain, islice, pairwise
from statistics import fmean

from contextpilot.documents.boundaries import LINE_END, SENTENCE_END
from contextpilot.documents.compression.pieces import Pieces
from contextpilot.documents.words import terms

_FACT_BONUS = 1.0


class ExtractiveCompressor:
    """Keeps the sentences richest in rare words, names and numbers, in their order. The last one chosen is cut."""

    async def compress(self, text: str, percent: float) -> str:
        return await asyncio.to_thread(_extract, text, percent)


def _extract(text: str, percent: float) -> str:
    pieces = Pieces(text)
    budget = pieces.budget(percent)
    if budget >= len(pieces):
        return text
    scores = _word_scores([piece[0] for piece in pieces.matches])
    ranked = sorted(_sentences(text, pieces.matches), key=lambda sentence: -fmean(scores[index] for index in sentence))
    return pieces.join(islice(chain.from_iterable(ranked), budget))


def _word_scores(words: list[str]) -> list[float]:
    keys = [tuple(terms(word)) for word in words]
    counts = Counter(keys)
    return [
        math.log(len(words) / counts[key]) + _FACT_BONUS * _looks_like_fact(word) if key else 0.0
        for word, key in zip(words, keys, strict=True)
    ]


def _looks_like_fact(word: str) -> bool:
    return any(character.isupper() or character.isdigit() for character in word)


def _sentences(text: str, pieces: list[re.Match[str]]) -> list[range]:
    """Return each sentence or line, as the indexes of its pieces."""
    starts = [piece.start() for piece in pieces]
    boundaries = chain(SENTENCE_END.finditer(text), LINE_END.finditer(text))
    ends = {bisect_left(starts, boundary.end()) for boundary in boundaries}
    return [range(first, last) for first, last in pairwise(sorted({0, len(pieces)} | ends))]
