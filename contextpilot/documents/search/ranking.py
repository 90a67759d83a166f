"""From a back end's scores to the hits that the agent sees."""

from collections.abc import Mapping, Sequence

from contextpilot.documents.chunks import Chunk
from contextpilot.documents.search.highlights import highlight
from contextpilot.documents.search.query import Hit, Phrase
from contextpilot.settings import DocumentSettings


def best_hits(
    scores: Mapping[int, float], chunks: Sequence[Chunk], phrases: Sequence[Phrase], settings: DocumentSettings
) -> list[Hit]:
    # The last digits depend on the order of a sum, and must not break a tie.
    rounded = {chunk_id: float(f"{score:.5g}") for chunk_id, score in scores.items()}
    best = sorted(rounded, key=lambda chunk_id: (-rounded[chunk_id], chunk_id))[: settings.search_hits]
    count, chars = settings.highlights, settings.highlight_chars
    return [
        Hit(chunk_id, rounded[chunk_id], highlight(chunks[chunk_id].content, phrases, count, chars))
        for chunk_id in best
    ]
