"""The search server, as a run sees it."""

import secrets
from collections.abc import Sequence

from contextpilot.clients.keys import Keys
from contextpilot.clients.retry import Retrier
from contextpilot.clients.usage import Usage
from contextpilot.documents.chunks import Chunk
from contextpilot.documents.search.elasticsearch.builder import IndexBuilder
from contextpilot.documents.search.elasticsearch.catalog import IndexCatalog
from contextpilot.documents.search.elasticsearch.connection import Connection
from contextpilot.documents.search.elasticsearch.index import ServerIndex
from contextpilot.errors import ServiceError
from contextpilot.settings import DocumentSettings
from contextpilot.settings.services import RetrySettings, SearchSettings


class SearchServer:
    def __init__(self, settings: SearchSettings, keys: Keys, retry: RetrySettings, usage: Usage) -> None:
        self._connection = Connection(settings, keys)
        self._builder = IndexBuilder(self._connection, IndexCatalog(self._connection, settings, usage), usage)
        self._retrier = Retrier("search", retry, usage)

    def index(self, chunks: Sequence[Chunk], settings: DocumentSettings) -> ServerIndex:
        """Prepare a document's index, sending nothing yet. It reads every chunk: keep it off the event loop."""
        return ServerIndex(self._builder, self._retrier, chunks, settings)

    async def check(self) -> None:
        """Build a small index, search it and remove it."""
        # A random word gives a new index, which no other check removes.
        word = secrets.token_hex(16)
        chunks = [Chunk(0, "filler", 0, 1, ""), Chunk(1, f"{word} found", 1, 3, "")]
        index = self.index(chunks, DocumentSettings(word_fallback=False))
        result = await index.search([f"{word} found"])
        await self._retrier.run(lambda: self._builder.catalog.remove(index.name))
        if [hit.chunk_id for hit in result.hits] != [1]:
            raise ServiceError("search", f"{self._connection.address} did not find a phrase that it was given")

    async def aclose(self) -> None:
        await self._connection.aclose()
