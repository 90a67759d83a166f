"""Builds an index under a name of its own, and gives it the name that searches use once it is whole.

Each try starts a new index: a chunk that was written twice would stay in BM25's statistics.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from contextpilot.clients.retry import TryAgain
from contextpilot.clients.usage import Usage
from contextpilot.documents.search.elasticsearch import messages
from contextpilot.documents.search.elasticsearch.catalogue import Catalogue, IndexEntry
from contextpilot.documents.search.elasticsearch.connection import Connection, SearchRefusal
from contextpilot.errors import UserError


class Builder:
    def __init__(self, connection: Connection, catalogue: Catalogue, usage: Usage) -> None:
        self._connection = connection
        self._catalogue = catalogue
        self._usage = usage
        self._building: dict[str, asyncio.Task[None]] = {}

    async def build(self, name: str, texts: Sequence[str]) -> None:
        """Tries once. Callers that ask for one name at the same time share the try."""
        if name not in self._building:
            self._building[name] = asyncio.create_task(self._build(name, texts))
            self._building[name].add_done_callback(lambda _: self._building.pop(name))
        # A caller that is cancelled must not take the build away from the others.
        await asyncio.shield(self._building[name])

    async def aclose(self) -> None:
        tasks = list(self._building.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _build(self, name: str, texts: Sequence[str]) -> None:
        entries = await self._catalogue.entries()
        if _holder(name, entries):
            return
        await self._catalogue.make_room(entries)
        draft = self._catalogue.draft_for(name)
        try:
            await self._create(draft, len(texts))
            await self._fill(draft, texts)
            await self._publish(draft, name)
        except (TryAgain, UserError):
            # The first fault is the one to report. A draft that stays is collected by a later build.
            with suppress(TryAgain, UserError):
                await self._catalogue.delete(draft)
            raise

    async def _create(self, draft: str, chunks: int) -> None:
        request = messages.create_index(draft, _inlet(draft), chunks)
        while True:
            try:
                created = await self._connection.send(request, messages.CREATED)
                break
            except SearchRefusal as refusal:
                # The error's type differs between servers, but these words do not.
                if "shards open" not in str(refusal) or not await self._catalogue.give_way():
                    raise
        if not created.shards_acknowledged:
            raise TryAgain(f"{self._connection.address} found no place for a new index. Is its disk full?")

    async def _fill(self, draft: str, texts: Sequence[str]) -> None:
        requests = messages.add_chunks(_inlet(draft), texts)
        while request := await asyncio.to_thread(lambda: next(requests, None)):
            added = await self._connection.send(request, messages.ADDED)
            if added.errors:
                errors = [outcome.get("error") for item in added.items for outcome in item.values()]
                raise TryAgain(f"{self._connection.address} refused chunks: {self._connection.quote(errors)}")
        shards = (await self._connection.send(messages.refresh(draft), messages.REFRESHED)).shards
        if not shards or not shards.successful:
            raise TryAgain(f"{self._connection.address} did not make a new index searchable")

    async def _publish(self, draft: str, name: str) -> None:
        try:
            await self._connection.send(messages.publish(draft, name), messages.ACKNOWLEDGED)
        except TryAgain:
            # Another builder came first, or only the reply was lost.
            holder = _holder(name, await self._catalogue.entries())
            if holder is None:
                raise
            if holder != draft:
                await self._catalogue.delete(draft)
                return
        self._usage["search/builds"] += 1


def _inlet(draft: str) -> str:
    """The alias that chunks are written through."""
    return f"{draft}-in"


def _holder(name: str, entries: Sequence[IndexEntry]) -> str | None:
    return next((entry.index for entry in entries if entry.name == name and entry.published), None)
