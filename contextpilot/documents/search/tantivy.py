"""Search with no server: a tantivy index in memory, one for each document."""

import asyncio
from collections.abc import Sequence
from typing import cast

import tantivy

from contextpilot.documents.chunks import Chunk
from contextpilot.documents.search.query import Hit, Phrase, parse_keywords, spell
from contextpilot.documents.search.ranking import best_hits
from contextpilot.documents.words import terms
from contextpilot.settings import DocumentSettings

_SCHEMA = (
    tantivy.SchemaBuilder()
    .add_text_field("terms", tokenizer_name="whitespace")
    .add_integer_field("chunk_id", fast=True)
    .build()
)
_SMALLEST_WRITER_BYTES = 15_000_000
_BM25_K1 = 1.2
# A search of less text than this takes less time than handing it to a thread.
_SMALL_CHARS = 16_000


class EmbeddedIndex:
    def __init__(self, chunks: Sequence[Chunk], settings: DocumentSettings) -> None:
        self._chunks = chunks
        self._settings = settings
        self._is_small = sum(len(chunk.content) for chunk in chunks) < _SMALL_CHARS
        index = tantivy.Index(_SCHEMA)
        index.config_reader(reload_policy="manual")
        writer = index.writer(_SMALLEST_WRITER_BYTES, num_threads=1)
        for chunk in chunks:
            # As on a server, a chunk with no word does not count in BM25's statistics.
            if text := spell(terms(chunk.content)):
                writer.add_document(tantivy.Document(terms=text, chunk_id=chunk.chunk_id))
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        self._searcher = index.searcher()

    async def search(self, keywords: Sequence[str]) -> list[Hit]:
        phrases = parse_keywords(keywords)
        if self._is_small and not self._settings.highlights:
            return self._search(phrases)
        return await asyncio.to_thread(self._search, phrases)

    def _search(self, phrases: list[Phrase]) -> list[Hit]:
        if not phrases or not self._chunks:
            return []
        query = tantivy.Query.boolean_query([(tantivy.Occur.Should, _query(phrase)) for phrase in phrases])
        # Every match is fetched, since tantivy breaks ties by its own order of segments.
        found = self._searcher.search(query, limit=len(self._chunks), count=False).hits
        ids = cast(list[int], self._searcher.fast_field_values("chunk_id", [address for _, address in found]))
        scores = {chunk_id: score for chunk_id, (score, _) in zip(ids, found, strict=True)}
        return best_hits(scores, self._chunks, phrases, self._settings)


def _query(phrase: Phrase) -> tantivy.Query:
    if len(phrase.terms) == 1:
        return tantivy.Query.term_query(_SCHEMA, "terms", spell(phrase.terms))
    words: list[str | tuple[int, str]] = [spell([term]) for term in phrase.terms]
    tiers = [
        tantivy.Query.boost_query(tantivy.Query.phrase_query(_SCHEMA, "terms", words, slop), _worth(slop))
        for slop in range(phrase.slop + 1)
    ]
    return tantivy.Query.disjunction_max_query(tiers)


def _worth(slop: int) -> float:
    """tantivy counts a loose match as a whole occurrence, and a server as 1 / (1 + slop) of one.

    This is the ratio of their scores for one match in a chunk of average length.
    """
    return (1 + _BM25_K1) / (1 + _BM25_K1 * (1 + slop))
