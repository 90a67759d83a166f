"""From the agent's keywords to the phrases that a back end searches for."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from contextpilot.documents.words import terms

PHRASE_SLOP = 2
# A server refuses a query of more than 1,024 clauses, and a word can stand in three.
SEARCHED_WORDS = 256
# On repetitive text, a server's time for a phrase grows faster than its length.
PHRASE_WORDS = 32
# A server cuts a term at 255 UTF-16 units, and tantivy drops one of 64 KB.
_LONGEST_TERM = 100


@dataclass(frozen=True)
class Phrase:
    """Terms that must stand together, give or take `slop` positions. A single term is a phrase too."""

    terms: tuple[str, ...]
    slop: int = 0


def parse_keywords(keywords: Sequence[str]) -> list[Phrase]:
    """Return the phrases that the keywords stand for. Punctuation only parts words: there is no query syntax."""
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


def join_terms(words: Iterable[str]) -> str:
    """Join terms for a back end, which only splits at spaces, so that indexes, queries and highlights agree."""
    return " ".join(word if len(word) <= _LONGEST_TERM else hashlib.sha512(word.encode()).hexdigest() for word in words)
