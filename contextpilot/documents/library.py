"""Builds each document once, for all the episodes that read it."""

import asyncio
import hashlib
from collections import OrderedDict
from dataclasses import replace

from tokenizers import Tokenizer

from contextpilot.documents.document import Document, build_document
from contextpilot.documents.embedded import EmbeddedIndex
from contextpilot.documents.search import MakeIndex
from contextpilot.errors import UserError
from contextpilot.settings import DocumentSettings
from contextpilot.tasks.task import DocumentRef


class Library:
    """Keeps the documents opened most recently. Use it from one event loop at a time."""

    def __init__(self, tokenizer: Tokenizer, settings: DocumentSettings, make_index: MakeIndex = EmbeddedIndex) -> None:
        self._tokenizer = tokenizer
        self._settings = settings
        self._make_index = make_index
        self._built: OrderedDict[str, Document] = OrderedDict()
        self._building: dict[str, asyncio.Task[Document]] = {}

    async def open(self, ref: DocumentRef) -> Document:
        if ref.digest in self._built:
            self._built.move_to_end(ref.digest)
            document = self._built[ref.digest]
        else:
            if ref.digest not in self._building:
                self._building[ref.digest] = asyncio.create_task(self._build(ref))
                self._building[ref.digest].add_done_callback(lambda _: self._building.pop(ref.digest))
            # A caller that is cancelled must not take the build away from the others.
            document = await asyncio.shield(self._building[ref.digest])
        return document if document.name == ref.name else replace(document, name=ref.name)

    async def _build(self, ref: DocumentRef) -> Document:
        document = await asyncio.to_thread(self._load, ref)
        self._built[ref.digest] = document
        if len(self._built) > self._settings.cached_documents:
            self._built.popitem(last=False)
        return document

    def _load(self, ref: DocumentRef) -> Document:
        text = ref.read()
        if hashlib.sha256(text.encode()).hexdigest() != ref.digest:
            raise UserError(
                f"The document {ref.path} has changed since its task was read. Restore it, or start the run again."
            )
        return build_document(ref.name, text, self._tokenizer, self._settings, self._make_index)
