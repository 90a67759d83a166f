"""A document as the agent's tools see it: chunked, indexed and read-only."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tokenizers import Tokenizer

from contextpilot.documents.chunks import Chunk, split_into_chunks
from contextpilot.documents.search.index import Hit, Index, MakeIndex
from contextpilot.documents.search.tantivy import EmbeddedIndex
from contextpilot.settings import DocumentSettings
from contextpilot.tasks.task import text_digest

_ID_CHARS = 8


@dataclass(frozen=True, eq=False)
class Document:
    name: str
    id: str
    total_tokens: int
    chunks: tuple[Chunk, ...] = field(repr=False)
    index: Index = field(repr=False)

    async def search(self, keywords: Sequence[str]) -> list[Hit]:
        return (await self.index.search(keywords)).hits


def build_document(
    name: str, text: str, tokenizer: Tokenizer, settings: DocumentSettings, make_index: MakeIndex = EmbeddedIndex
) -> Document:
    """Chunk and index a text. That can take seconds: from an event loop, go through `DocumentCache`."""
    chunks = split_into_chunks(text, tokenizer, settings.chunk_tokens, settings.chunk_slack)
    return Document(
        name=name,
        id=text_digest(text)[:_ID_CHARS],
        total_tokens=chunks[-1].end_pos if chunks else 0,
        chunks=chunks,
        index=make_index(chunks, settings),
    )
