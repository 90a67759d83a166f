"""The passages of a chunk that show why it matched.

tantivy's snippets come one to a hit, and mark a phrase's words wherever they stand.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

from contextpilot.documents.boundaries import splits_character
from contextpilot.documents.search.query import Phrase
from contextpilot.documents.words import located_terms

# How far a passage's edge moves to spare a word or a compound character.
_EDGE_CHARS = 24


class _Match(NamedTuple):
    start: int
    end: int
    phrase: int


def highlight(text: str, phrases: Sequence[Phrase], count: int, chars: int) -> tuple[str, ...]:
    """Return up to `count` passages of about `chars` characters, the best first, with matches in `<em>`."""
    if count == 0:
        return ()
    matches = sorted(set(_find_matches(text, phrases)))
    frequency = Counter(match.phrase for match in matches)
    weights = {phrase: len(phrases[phrase].terms) * (1 + 1 / times) for phrase, times in frequency.items()}
    passages: list[str] = []
    taken: list[tuple[int, int]] = []
    while matches and len(passages) < count:
        first, last = _best_stretch(matches, weights, chars, taken)
        floor = max((end for _, end in taken if end <= first), default=0)
        ceiling = min((start for start, _ in taken if start > first), default=len(text))
        start, end = _widen(text, first, last, chars, floor, ceiling)
        passages.append(_mark(text, start, end, matches))
        taken.append((start, end))
        matches = [match for match in matches if match.end <= start or match.start >= end]
    return tuple(passages)


def _find_matches(text: str, phrases: Sequence[Phrase]) -> Iterator[_Match]:
    terms, edges = located_terms(text)
    for number, phrase in enumerate(phrases):
        for position in chain.from_iterable(phrase.occurrences(terms)):
            yield _Match(edges[2 * position], edges[2 * position + 1], number)


def _best_stretch(
    matches: list[_Match], weights: dict[int, float], chars: int, taken: list[tuple[int, int]]
) -> tuple[int, int]:
    """Find the run of matches that shows the most and the rarest phrases, and leaves room for the text around it."""
    starts = [match.start for match in matches]
    phrases = [match.phrase for match in matches]
    reach = max(1, chars // 2)
    ceilings = [*sorted(start for start, _ in taken), starts[-1] + reach]

    @cache
    def weight_of(shown: frozenset[int]) -> float:
        return sum(weights[phrase] for phrase in sorted(shown))

    best, most, possible = (0, 0), 0.0, weight_of(frozenset(phrases))
    for first, start in enumerate(starts):
        stop = bisect_left(starts, min(start + reach, ceilings[bisect_right(ceilings, start)]))
        value = weight_of(frozenset(phrases[first:stop]))
        if value > most:
            best, most = (start, matches[stop - 1].end), value
            if most == possible:  # Spares a long search in repetitive text.
                break
    return best


def _widen(text: str, first: int, last: int, chars: int, floor: int, ceiling: int) -> tuple[int, int]:
    last = min(last, first + chars + _EDGE_CHARS)  # A matched "word" can be a page of base64.
    spare = max(0, chars - (last - first))
    start = max(floor, min(first - spare // 2, ceiling - chars, first))
    end = min(ceiling, max(start + chars, last))
    if start > floor:
        start = _clean_edge(text, range(start, min(first, start + _EDGE_CHARS) + 1))
    if end < ceiling:
        end = _clean_edge(text, range(end, max(last, end - _EDGE_CHARS) - 1, -1))
    while start > floor and splits_character(text, start):
        start -= 1
    while end < ceiling and splits_character(text, end):
        end += 1
    return start, end


def _clean_edge(text: str, options: range) -> int:
    return next((at for at in options if text[at - 1].isspace() or text[at].isspace()), options[0])


def _mark(text: str, start: int, end: int, matches: list[_Match]) -> str:
    spans: list[list[int]] = []
    for match in matches:
        left, right = max(match.start, start), min(match.end, end)
        if left >= right:
            continue
        if spans and left <= spans[-1][1]:
            spans[-1][1] = right
        else:
            spans.append([left, right])
    pieces = []
    for left, right in spans:
        pieces.append(f"{text[start:left]}<em>{text[left:right]}</em>")
        start = right
    return ("".join(pieces) + text[start:end]).strip()
