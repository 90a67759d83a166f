"""What all search back ends share: the way from keywords to ranked hits with highlights."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from contextpilot.documents.chunks import Chunk
from contextpilot.documents.search.highlights import highlight
from contextpilot.documents.search.query import Phrase, parse_keywords, phrase_keywords
from contextpilot.settings import DocumentSettings


@dataclass(frozen=True)
class Hit:
    chunk_id: int
    score: float
    highlights: tuple[str, ...]


@dataclass(frozen=True)
class SearchResult:
    hits: list[Hit]
    searched_as_words: list[str]
    """The keywords that no chunk holds as a phrase, and whose words were searched for instead."""


class Index(ABC):
    def __init__(self, chunks: Sequence[Chunk], settings: DocumentSettings) -> None:
        self._chunks = chunks
        self._settings = settings

    @abstractmethod
    async def _scores(self, phrases: Sequence[Phrase]) -> dict[int, float]:
        """Return the BM25 scores of the best chunks that hold any of the phrases, by chunk id."""

    async def search(self, keywords: Sequence[str]) -> SearchResult:
        """Find the chunks that best match any of the keywords. Ties go to the lower chunk id."""
        if not self._chunks:
            return SearchResult([], [])
        missing = []
        if self._settings.word_fallback:
            # Each phrase is judged alone: in "In 1901, who lit the lamp?" the first must not hide the second.
            for keyword, phrase in phrase_keywords(keywords).items():
                if not await self._scores([phrase]):
                    missing.append(keyword)
        phrases = parse_keywords(keywords, as_words=missing)
        scores = await self._scores(phrases) if phrases else {}
        return SearchResult(await asyncio.to_thread(self._best_hits, scores, phrases), missing)

    def _best_hits(self, scores: dict[int, float], phrases: Sequence[Phrase]) -> list[Hit]:
        # The last digits depend on the order of a sum, and must not break a tie.
        rounded = {chunk_id: float(f"{score:.5g}") for chunk_id, score in scores.items()}
        best = sorted(rounded, key=lambda chunk_id: (-rounded[chunk_id], chunk_id))[: self._settings.search_hits]
        count, chars = self._settings.highlights, self._settings.highlight_chars
        return [
            Hit(chunk_id, rounded[chunk_id], highlight(self._chunks[chunk_id].content, phrases, count, chars))
            for chunk_id in best
        ]


MakeIndex = Callable[[Sequence[Chunk], DocumentSettings], Index]
