"""Which indexes on the server are ours, and which of them to evict.

All that it knows is on the server, so workers and runs need not know of each other.
"""

import hashlib
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from contextpilot.clients.usage import Usage
from contextpilot.documents.search.elasticsearch import messages
from contextpilot.documents.search.elasticsearch.connection import Connection, IndexNotFound
from contextpilot.settings.services import SearchSettings

# Raise it with any change to the indexes' settings or mappings. A change to the terms changes the name by itself.
_FORMAT = 1
_ABANDONED_SECONDS = 15 * 60


@dataclass(frozen=True)
class IndexEntry:
    index: str
    name: str
    """The alias that searches use. The index is a draft until it has it."""
    published: bool
    used_at: float


class IndexCatalog:
    def __init__(self, connection: Connection, settings: SearchSettings, usage: Usage) -> None:
        self._connection = connection
        self._limit = settings.live_indexes
        self._usage = usage
        self._evicting: set[str] = set()
        self._stem = f"{settings.index_prefix}-chunks-"
        # A name and a draft's suffix.
        self._ours = re.compile(rf"({re.escape(self._stem)}[0-9a-f]{{32}})-[0-9a-f]{{12}}")

    def name_for(self, texts: Sequence[str]) -> str:
        return self._stem + hashlib.sha256("\n".join([str(_FORMAT), *texts]).encode()).hexdigest()[:32]

    async def entries(self) -> list[IndexEntry]:
        """List the indexes that have both our form of name and our metadata, the longest unused first."""
        entries = []
        listing = await self._connection.send(messages.list_indexes(self._stem), messages.ListReply)
        for index, listed in listing.root.items():
            match = self._ours.fullmatch(index)
            if match and listed.metadata.get("made_by") == messages.MAKER:
                used_at = listed.metadata.get("used_at", 0.0)
                entries.append(IndexEntry(index, match[1], match[1] in listed.aliases, used_at))
        return sorted(entries, key=lambda entry: entry.used_at)

    async def make_room(self, entries: Sequence[IndexEntry]) -> None:
        """Leave room for one more index under the limit, and remove the drafts of builders that died."""
        for entry in entries:
            if not entry.published and entry.used_at < time.time() - _ABANDONED_SECONDS:
                await self.delete(entry.index)
        live = [entry for entry in entries if entry.published]
        await self._evict(live[: max(0, len(live) + 1 - self._limit)])

    async def free_shards(self) -> bool:
        """Evict a tenth of our indexes, for a server that is out of shards. Returns False if there are none."""
        live = [entry for entry in await self.entries() if entry.published]
        await self._evict(live[: len(live) // 10 + 1])
        return bool(live)

    async def remove(self, name: str) -> None:
        for entry in await self.entries():
            if entry.name == name and entry.published:
                await self.delete(entry.index)

    async def delete(self, index: str) -> bool:
        """Delete an index. Returns False if another worker came first."""
        try:
            await self._connection.send(messages.delete_index(index), messages.Acknowledged)
        except IndexNotFound:
            return False
        return True

    async def _evict(self, entries: Sequence[IndexEntry]) -> None:
        # Builds that start together pick the same indexes.
        claimed = [entry.index for entry in entries if entry.index not in self._evicting]
        self._evicting.update(claimed)
        try:
            for index in claimed:
                if await self.delete(index):
                    self._usage["search/evictions"] += 1
        finally:
            self._evicting.difference_update(claimed)
