"""One document's index on the server. It is built when a search finds it missing."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from contextpilot.clients.retry import Retrier, TryAgain
from contextpilot.documents.chunks import Chunk
from contextpilot.documents.search.elasticsearch import messages
from contextpilot.documents.search.elasticsearch.builder import Builder
from contextpilot.documents.search.elasticsearch.catalogue import Catalogue
from contextpilot.documents.search.elasticsearch.connection import Connection, Missing, SearchRefusal
from contextpilot.documents.search.query import Hit, Phrase, parse_keywords, spell
from contextpilot.documents.search.ranking import best_hits
from contextpilot.documents.words import terms
from contextpilot.settings import DocumentSettings

# Marking an index as used changes the cluster's state, which is too slow to do with every search.
_MARK_EVERY_SECONDS = 60
# Scores that the server tells apart can tie once they are rounded.
_SPARE_HITS = 32
# After a restart an index comes back by itself. One that fails a search this often is built again.
_FAILURES_TO_REPLACE = 3
_INDEX_ERRORS = ("search_phase_execution_exception", "no_shard_available_action_exception", "index_closed_exception")


@dataclass(frozen=True)
class Server:
    connection: Connection
    catalogue: Catalogue
    builder: Builder


class _Unsound(TryAgain):
    """The server answers, but this index does not give a whole result."""


class ServerIndex:
    def __init__(self, server: Server, retrier: Retrier, chunks: Sequence[Chunk], settings: DocumentSettings) -> None:
        self._server = server
        self._retrier = retrier
        self._chunks = chunks
        self._settings = settings
        self._texts = [spell(terms(chunk.content)) for chunk in chunks]
        self._marked_at = -math.inf
        self.name = server.catalogue.name_for(self._texts)

    async def search(self, keywords: Sequence[str]) -> list[Hit]:
        phrases = parse_keywords(keywords)
        if not phrases or not self._chunks:
            return []
        failures = 0

        async def attempt() -> dict[int, float]:
            nonlocal failures
            if failures >= _FAILURES_TO_REPLACE:
                await self._server.catalogue.remove(self.name)
                failures = 0
            try:
                return await self._find(phrases)
            except _Unsound:
                failures += 1
                raise

        scores = await self._retrier.run(attempt)
        return await asyncio.to_thread(best_hits, scores, self._chunks, phrases, self._settings)

    async def _find(self, phrases: Sequence[Phrase]) -> dict[int, float]:
        try:
            scores = await self._scores(phrases)
        except Missing:
            await self._server.builder.build(self.name, self._texts)
            self._marked_at = time.monotonic()
            return await self._scores(phrases)
        if time.monotonic() - self._marked_at >= _MARK_EVERY_SECONDS:
            self._marked_at = time.monotonic()
            with suppress(Missing):  # Evicted just now, which the next search mends.
                await self._server.connection.send(messages.mark_used(self.name), messages.ACKNOWLEDGED)
        return scores

    async def _scores(self, phrases: Sequence[Phrase]) -> dict[int, float]:
        connection, count = self._server.connection, len(self._chunks)
        request = messages.search(self.name, phrases, min(count, self._settings.search_hits + _SPARE_HITS))
        try:
            found = await connection.send(request, messages.FOUND)
        except SearchRefusal as refusal:
            # With 429 the server is only busy.
            if refusal.kind in _INDEX_ERRORS and refusal.status != 429:
                raise _Unsound(str(refusal), refusal.after) from None
            raise
        if found.timed_out:
            raise TryAgain(f"{connection.address} ran out of time for a search")
        if found.shards.failed or found.shards.successful != 1 or found.hits.total.value != count:
            raise _Unsound(f"{connection.address} searched only a part of the index {self.name}")
        return {chunk_id: score for score, chunk_id in (hit.sort for hit in found.hits.hits) if score > 0}
