"""Search with no server: a tantivy index in memory, one for each document."""

import asyncio
from collections.abc import Sequence
from typing import cast

import tantivy

from contextpilot.documents.chunks import Chunk
from contextpilot.documents.highlights import highlight
from contextpilot.documents.search import Hit, Phrase, parse_keywords
from contextpilot.documents.words import terms
from contextpilot.settings import DocumentSettings

_SCHEMA = (
    tantivy.SchemaBuilder()
    # Words are found and folded here, so that the index, queries and highlights agree on them.
    .add_text_field("terms", tokenizer_name="whitespace")
    .add_integer_field("chunk_id", fast=True)
    .build()
)
_SMALLEST_WRITER_BYTES = 15_000_000


class EmbeddedIndex:
    def __init__(self, chunks: Sequence[Chunk], settings: DocumentSettings) -> None:
        self._chunks = chunks
        self._settings = settings
        index = tantivy.Index(_SCHEMA)
        index.config_reader(reload_policy="manual")
        writer = index.writer(_SMALLEST_WRITER_BYTES, num_threads=1)
        for chunk in chunks:
            writer.add_document(tantivy.Document(terms=" ".join(terms(chunk.content)), chunk_id=chunk.chunk_id))
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        self._searcher = index.searcher()

    async def search(self, keywords: Sequence[str]) -> list[Hit]:
        return await asyncio.to_thread(self._search, parse_keywords(keywords))

    def _search(self, phrases: list[Phrase]) -> list[Hit]:
        if not phrases or not self._chunks:
            return []
        query = tantivy.Query.boolean_query([(tantivy.Occur.Should, _query(phrase)) for phrase in phrases])
        # Every match is fetched, since tantivy breaks ties by its own order of segments.
        found = self._searcher.search(query, limit=len(self._chunks), count=False).hits
        ids = cast(list[int], self._searcher.fast_field_values("chunk_id", [address for _, address in found]))
        # The last digits depend on the order of a sum, and must not break a tie.
        scores = {chunk_id: float(f"{score:.5g}") for chunk_id, (score, _) in zip(ids, found, strict=True)}
        best = sorted(scores, key=lambda chunk_id: (-scores[chunk_id], chunk_id))[: self._settings.search_hits]
        count, chars = self._settings.highlights, self._settings.highlight_chars
        return [
            Hit(chunk_id, scores[chunk_id], highlight(self._chunks[chunk_id].content, phrases, count, chars))
            for chunk_id in best
        ]


def _query(phrase: Phrase) -> tantivy.Query:
    if len(phrase.terms) == 1:
        return tantivy.Query.term_query(_SCHEMA, "terms", phrase.terms[0])
    return tantivy.Query.phrase_query(_SCHEMA, "terms", list(phrase.terms), phrase.slop)
