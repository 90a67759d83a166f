"""The document cache, which builds each document once for all the episodes that read it."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from weakref import WeakValueDictionary

from async_lru import alru_cache
from cachetools import LRUCache
from tokenizers import Tokenizer

from contextpilot.documents.document import Document, build_document
from contextpilot.documents.search.index import MakeIndex
from contextpilot.documents.search.tantivy import EmbeddedIndex
from contextpilot.heap import release_free_memory
from contextpilot.settings import DocumentSettings
from contextpilot.tasks.task import DocumentRef

# A build takes several times its text in memory, and mostly holds the GIL, so more at once would be no faster.
_BUILDS_AT_ONCE = 2


class DocumentCache:
    """Keeps the documents opened most recently, and finds any still in use. Use it from one event loop."""

    def __init__(self, tokenizer: Tokenizer, settings: DocumentSettings, make_index: MakeIndex = EmbeddedIndex) -> None:
        self._tokenizer = tokenizer
        self._settings = settings
        self._make_index = make_index
        self._builders = ThreadPoolExecutor(_BUILDS_AT_ONCE, "documents")
        self._recent = LRUCache[str, Document](settings.cached_megabytes << 20, getsizeof=self._cost)
        self._in_use = WeakValueDictionary[str, Document]()
        # With no time to live, this only lets concurrent callers share one build.
        self._shared_build = alru_cache(None, ttl=0, key=lambda ref: ref.digest)(self._build)

    async def open(self, ref: DocumentRef) -> Document:
        document = self._in_use.get(ref.digest) or await self._shared_build(ref)
        self._in_use[ref.digest] = self._recent[ref.digest] = document
        return document if document.name == ref.name else replace(document, name=ref.name)

    def _cost(self, document: Document) -> float:
        """Count a document's bytes, but at least enough to bound the cache's count, and at most what still fits."""
        size = sum(sys.getsizeof(chunk.content) for chunk in document.chunks)
        budget = self._recent.maxsize
        return min(budget, max(size, budget // self._settings.cached_documents))

    async def _build(self, ref: DocumentRef) -> Document:
        return await asyncio.get_running_loop().run_in_executor(self._builders, self._load, ref)

    def _load(self, ref: DocumentRef) -> Document:
        document = build_document(ref.name, ref.read_unchanged(), self._tokenizer, self._settings, self._make_index)
        # glibc keeps the megabytes that each index's writer frees, and a run would grow with its documents.
        release_free_memory()
        return document
