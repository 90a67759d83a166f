"""Search with no server: a tantivy index in memory, one for each document."""

import asyncio
from collections.abc import Sequence
from typing import cast

import tantivy

from contextpilot.documents.chunks import Chunk
from contextpilot.documents.search.index import Index
from contextpilot.documents.search.query import Phrase, join_terms
from contextpilot.documents.words import located_terms, terms
from contextpilot.settings import DocumentSettings

_SCHEMA = (
    tantivy.SchemaBuilder()
    .add_text_field("terms", tokenizer_name="whitespace")
    .add_integer_field("chunk_id", fast=True)
    .build()
)
_SMALLEST_WRITER_BYTES = 15_000_000
_BM25_K1 = 1.2
# Wide enough for tantivy to find every chunk in which a server finds a phrase.
_CANDIDATE_SLOP = 100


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
        checked = [phrase for phrase in phrases if _differs_from_lucene(phrase)]
        should = [(tantivy.Occur.Should, _query(phrase)) for phrase in phrases if phrase not in checked]
        scores = self._run(tantivy.Query.boolean_query(should))
        for phrase in checked:
            candidates = self._run(_phrase_query(phrase, _CANDIDATE_SLOP)) | self._run(_query(phrase))
            for chunk_id, score in candidates.items():
                words, _ = located_terms(self._chunks[chunk_id].content)
                if any(phrase.occurrences(words)):
                    scores[chunk_id] = scores.get(chunk_id, 0.0) + score
        return scores

    def _run(self, query: tantivy.Query) -> dict[int, float]:
        # Every match is fetched, since tantivy breaks ties by its own order of segments.
        found = self._searcher.search(query, limit=len(self._chunks), count=False).hits
        ids = cast(list[int], self._searcher.fast_field_values("chunk_id", [address for _, address in found]))
        return {chunk_id: score for chunk_id, (score, _) in zip(ids, found, strict=True)}


def _differs_from_lucene(phrase: Phrase) -> bool:
    """Whether tantivy's matches need checking, so that both back ends find the same chunks.

    It adds up the shifts of a phrase's words where Lucene takes their range, and lets a word stand for its repeat.
    """
    return phrase.slop > 0 and (len(phrase.terms) > 2 or len(set(phrase.terms)) == 1)


def _query(phrase: Phrase) -> tantivy.Query:
    if len(phrase.terms) == 1:
        return tantivy.Query.term_query(_SCHEMA, "terms", join_terms(phrase.terms))
    return tantivy.Query.disjunction_max_query([_phrase_query(phrase, slop) for slop in range(phrase.slop + 1)])


def _phrase_query(phrase: Phrase, slop: int) -> tantivy.Query:
    words: list[str | tuple[int, str]] = [join_terms([term]) for term in phrase.terms]
    query = tantivy.Query.phrase_query(_SCHEMA, "terms", words, slop)
    return tantivy.Query.boost_query(query, _slop_boost(min(slop, phrase.slop)))


def _slop_boost(slop: int) -> float:
    """Return the ratio of a server's score to tantivy's, for one loose match in a chunk of average length.

    tantivy counts such a match as a whole occurrence, and a server as 1 / (1 + slop) of one.
    """
    return (1 + _BM25_K1) / (1 + _BM25_K1 * (1 + slop))
