"""From the agent's keywords to the phrases that a back end searches for."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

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

    def occurrences(self, words: Sequence[str]) -> Iterator[list[int]]:
        """Yield the positions of each match by Lucene's rule: the terms' shifts lie within `slop` of each other."""
        for first in [position for position, word in enumerate(words) if word == self.terms[0]]:
            matches = (self._match(words, first - shift) for shift in range(self.slop + 1))
            yield from islice(filter(None, matches), 1)

    def _match(self, words: Sequence[str], start: int) -> list[int]:
        """Give each term a word at most `slop` later than in an exact match at `start`, or return no positions."""
        used: list[int] = []
        for earliest, term in enumerate(self.terms, start):
            allowed = range(max(0, earliest), min(earliest + self.slop + 1, len(words)))
            free = [position for position in allowed if words[position] == term and position not in used]
            if not free:
                return []
            used.append(free[0])
        return used


def parse_keywords(keywords: Sequence[str], as_words: Collection[str] = ()) -> list[Phrase]:
    """Return the phrases that the keywords stand for. Punctuation only parts words: there is no query syntax.

    A keyword with spaces is one phrase, unless it is among `as_words`.
    """
    whole = phrase_keywords(keywords)
    phrases: list[Phrase] = []
    for keyword, words in _searched_terms(keywords).items():
        if keyword in whole and keyword not in as_words:
            phrases.append(whole[keyword])
        else:
            # In "AB-12" or a run of Chinese any part matches, and parts that stand together rank higher.
            phrases += [Phrase((word,)) for word in words] + [Phrase(pair) for pair in pairwise(words)]
    return list(dict.fromkeys(phrases))


def phrase_keywords(keywords: Sequence[str]) -> dict[str, Phrase]:
    """Return the keywords that have spaces between words, each with its phrase."""
    return {
        keyword: Phrase(words[:PHRASE_WORDS], PHRASE_SLOP)
        for keyword, words in _searched_terms(keywords).items()
        if len(words) > 1 and len(keyword.split()) > 1
    }


def _searched_terms(keywords: Sequence[str]) -> dict[str, tuple[str, ...]]:
    searched: dict[str, tuple[str, ...]] = {}
    room = SEARCHED_WORDS
    for keyword in dict.fromkeys(keywords):
        searched[keyword] = tuple(terms(keyword)[:room])
        room -= len(searched[keyword])
    return searched


def join_terms(words: Iterable[str]) -> str:
    """Join terms for a back end, which only splits at spaces, so that indexes, queries and highlights agree."""
    return " ".join(word if len(word) <= _LONGEST_TERM else hashlib.sha512(word.encode()).hexdigest() for word in words)
