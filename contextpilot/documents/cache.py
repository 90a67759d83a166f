"""Builds each document once, for all the episodes that read it."""

import asyncio
import ctypes
import sys
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from weakref import WeakValueDictionary

from tokenizers import Tokenizer

from contextpilot.documents.document import Document, build_document
from contextpilot.documents.search.query import MakeIndex
from contextpilot.documents.search.tantivy import EmbeddedIndex
from contextpilot.settings import DocumentSettings
from contextpilot.tasks.task import DocumentRef

# A build takes several times its text in memory, and mostly holds the GIL, so more at once would be no faster.
_BUILDS_AT_ONCE = 2
_release_free_memory = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)


class DocumentCache:
    """Keeps the documents opened most recently, and finds any still in use. Use it from one event loop at a time."""

    def __init__(self, tokenizer: Tokenizer, settings: DocumentSettings, make_index: MakeIndex = EmbeddedIndex) -> None:
        self._tokenizer = tokenizer
        self._settings = settings
        self._make_index = make_index
        self._builders = ThreadPoolExecutor(_BUILDS_AT_ONCE, "library")
        self._recent: OrderedDict[str, tuple[Document, int]] = OrderedDict()
        self._in_use: WeakValueDictionary[str, Document] = WeakValueDictionary()
        self._building: dict[str, asyncio.Task[Document]] = {}

    async def open(self, ref: DocumentRef) -> Document:
        if document := self._in_use.get(ref.digest):
            self._keep(ref.digest, document)
        else:
            if ref.digest not in self._building:
                self._building[ref.digest] = asyncio.create_task(self._build(ref))
                self._building[ref.digest].add_done_callback(lambda _: self._building.pop(ref.digest))
            # A caller that is cancelled must not take the build away from the others.
            document = await asyncio.shield(self._building[ref.digest])
        return document if document.name == ref.name else replace(document, name=ref.name)

    async def _build(self, ref: DocumentRef) -> Document:
        document = await asyncio.get_running_loop().run_in_executor(self._builders, self._load, ref)
        self._in_use[ref.digest] = document
        self._keep(ref.digest, document)
        return document

    def _keep(self, digest: str, document: Document) -> None:
        if digest in self._recent:
            self._recent.move_to_end(digest)
            return
        self._recent[digest] = document, sum(sys.getsizeof(chunk.content) for chunk in document.chunks)
        while len(self._recent) > 1 and self._is_overfull():
            self._recent.popitem(last=False)

    def _is_overfull(self) -> bool:
        held, settings = sum(size for _, size in self._recent.values()), self._settings
        return len(self._recent) > settings.cached_documents or held > settings.cached_megabytes << 20

    def _load(self, ref: DocumentRef) -> Document:
        document = build_document(ref.name, ref.read_unchanged(), self._tokenizer, self._settings, self._make_index)
        # glibc keeps the megabytes that each index's writer frees, and a run would grow with its documents.
        _release_free_memory(0)
        return document
