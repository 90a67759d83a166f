"""Search with no server: a tantivy index in memory, one for each document."""

import asyncio
from collections.abc import Sequence
from typing import cast

import tantivy

from contextpilot.documents.chunks import Chunk
from contextpilot.documents.search.index import Index
from contextpilot.documents.search.query import Phrase, join_terms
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


class EmbeddedIndex(Index):
    def __init__(self, chunks: Sequence[Chunk], settings: DocumentSettings) -> None:
        super().__init__(chunks, settings)
        index = tantivy.Index(_SCHEMA)
        index.config_reader(reload_policy="manual")
        writer = index.writer(_SMALLEST_WRITER_BYTES, num_threads=1)
        for chunk in chunks:
            # As on a server, a chunk with no word does not count in BM25's statistics.
            text = join_terms(terms(chunk.content))
            if text:
                writer.add_document(tantivy.Document(terms=text, chunk_id=chunk.chunk_id))
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        self._searcher = index.searcher()

    async def _scores(self, phrases: Sequence[Phrase]) -> dict[int, float]:
        return await asyncio.to_thread(self._search, phrases)

    def _search(self, phrases: Sequence[Phrase]) -> dict[int, float]:
        query = tantivy.Query.boolean_query([(tantivy.Occur.Should, _query(phrase)) for phrase in phrases])
        # Every match is fetched, since tantivy breaks ties by its own order of segments.
        found = self._searcher.search(query, limit=len(self._chunks), count=False).hits
        ids = cast(list[int], self._searcher.fast_field_values("chunk_id", [address for _, address in found]))
        return {chunk_id: score for chunk_id, (score, _) in zip(ids, found, strict=True)}


def _query(phrase: Phrase) -> tantivy.Query:
    if len(phrase.terms) == 1:
        return tantivy.Query.term_query(_SCHEMA, "terms", join_terms(phrase.terms))
    words: list[str | tuple[int, str]] = [join_terms([term]) for term in phrase.terms]
    tiers = [
        tantivy.Query.boost_query(tantivy.Query.phrase_query(_SCHEMA, "terms", words, slop), _slop_boost(slop))
        for slop in range(phrase.slop + 1)
    ]
    return tantivy.Query.disjunction_max_query(tiers)


def _slop_boost(slop: int) -> float:
    """Return the ratio of a server's score to tantivy's, for one loose match in a chunk of average length.

    tantivy counts such a match as a whole occurrence, and a server as 1 / (1 + slop) of one.
    """
    return (1 + _BM25_K1) / (1 + _BM25_K1 * (1 + slop))
