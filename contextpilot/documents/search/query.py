"""Search over one document's chunks, whatever the back end."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

from contextpilot.documents.chunks import Chunk
from contextpilot.documents.words import terms
from contextpilot.settings import DocumentSettings

PHRASE_SLOP = 2
# A server refuses a query of more than 1,024 clauses, and a word can stand in three.
SEARCHED_WORDS = 256
# On repetitive text, a server's time for a phrase grows faster than its length.
PHRASE_WORDS = 32
# A server cuts a term at 255 UTF-16 units, and tantivy drops one of 64 KB.
_LONGEST_TERM = 100


@dataclass(frozen=True)
class Hit:
    chunk_id: int
    score: float
    highlights: tuple[str, ...]


class Index(Protocol):
    async def search(self, keywords: Sequence[str]) -> list[Hit]:
        """The chunks that best match any of the keywords, by BM25; ties go to the lower chunk id."""
        ...


MakeIndex = Callable[[Sequence[Chunk], DocumentSettings], Index]


@dataclass(frozen=True)
class Phrase:
    """Terms that must stand together, give or take `slop` positions. A single term is a phrase too."""

    terms: tuple[str, ...]
    slop: int = 0


def parse_keywords(keywords: Sequence[str]) -> list[Phrase]:
    """The alternatives that the keywords stand for. Punctuation only parts words: there is no query syntax."""
    phrases: list[Phrase] = []
    room = SEARCHED_WORDS
    for keyword in keywords:
        words = tuple(terms(keyword)[:room])
        room -= len(words)
        if len(words) > 1 and len(keyword.split()) > 1:
            phrases.append(Phrase(words[:PHRASE_WORDS], PHRASE_SLOP))
        else:
            # In "AB-12" or a run of Chinese any part matches, and parts that stand together rank higher.
            phrases += [Phrase((word,)) for word in words] + [Phrase(pair) for pair in pairwise(words)]
    return list(dict.fromkeys(phrases))


def spell(words: Iterable[str]) -> str:
    """Terms as a back end gets them. We find and fold them, so that indexes, queries and highlights agree."""
    return " ".join(word if len(word) <= _LONGEST_TERM else hashlib.sha512(word.encode()).hexdigest() for word in words)
