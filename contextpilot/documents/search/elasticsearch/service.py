"""The search server, as a run sees it."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

from contextpilot.clients.keys import Keys
from contextpilot.clients.retry import Retrier
from contextpilot.clients.usage import Usage
from contextpilot.documents.chunks import Chunk
from contextpilot.documents.search.elasticsearch.builder import Builder
from contextpilot.documents.search.elasticsearch.catalogue import Catalogue
from contextpilot.documents.search.elasticsearch.connection import Connection
from contextpilot.documents.search.elasticsearch.index import Server, ServerIndex
from contextpilot.errors import ServiceError
from contextpilot.settings import DocumentSettings
from contextpilot.settings.services import RetrySettings, SearchSettings

# Someone is waiting for a check, and a server that was never started will not come back.
_CHECK_ATTEMPTS = 3


class SearchServer:
    def __init__(self, settings: SearchSettings, keys: Keys, retry: RetrySettings, usage: Usage) -> None:
        connection = Connection(settings, keys)
        catalogue = Catalogue(connection, settings, usage)
        self._server = Server(connection, catalogue, Builder(connection, catalogue, usage))
        self._retrier = Retrier("search", retry, usage)

    def index(self, chunks: Sequence[Chunk], settings: DocumentSettings) -> ServerIndex:
        """Sends nothing, so an outage shows only in a search. It reads every chunk: keep it off the event loop."""
        return ServerIndex(self._server, self._retrier, chunks, settings)

    async def check(self) -> None:
        retry = self._retrier.settings
        brief = retry.model_copy(update={"attempts": min(retry.attempts, _CHECK_ATTEMPTS)})
        retrier = replace(self._retrier, settings=brief)
        # A word of its own gives an index of its own, which no other check removes.
        word = secrets.token_hex(16)
        chunks = [Chunk(0, "filler", 0, 1, ""), Chunk(1, f"{word} found", 1, 3, "")]
        index = ServerIndex(self._server, retrier, chunks, DocumentSettings())
        hits = await index.search([f"{word} found"])
        await retrier.run(lambda: self._server.catalogue.remove(index.name))
        if [hit.chunk_id for hit in hits] != [1]:
            raise ServiceError("search", f"{self._server.connection.address} did not find a phrase that it was given")

    async def aclose(self) -> None:
        await self._server.builder.aclose()
        await self._server.connection.aclose()
