"""Search over one document's chunks, whatever the back end."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

from contextpilot.documents.words import terms

PHRASE_SLOP = 2


@dataclass(frozen=True)
class Hit:
    chunk_id: int
    score: float
    highlights: tuple[str, ...]


class Index(Protocol):
    async def search(self, keywords: Sequence[str]) -> list[Hit]:
        """The chunks that best match any of the keywords, by BM25; ties go to the lower chunk id."""
        ...


@dataclass(frozen=True)
class Phrase:
    """Terms that must stand together, give or take `slop` positions. A single term is a phrase too."""

    terms: tuple[str, ...]
    slop: int = 0


def parse_keywords(keywords: Sequence[str]) -> list[Phrase]:
    """The alternatives that the keywords stand for. Punctuation only parts words: there is no query syntax."""
    phrases: list[Phrase] = []
    for keyword in keywords:
        words = tuple(terms(keyword))
        if len(words) > 1 and len(keyword.split()) > 1:
            phrases.append(Phrase(words, PHRASE_SLOP))
        else:
            # In "AB-12" or a run of Chinese any part matches, and parts that stand together rank higher.
            phrases += [Phrase((word,)) for word in words] + [Phrase(pair) for pair in pairwise(words)]
    return list(dict.fromkeys(phrases))
