"""Ranks memories by how closely they relate to a given one."""

from collections.abc import Mapping

from contextpilot.agent.context import Memory
from contextpilot.agent.tools.memory.cues import cues_of, normalize
from contextpilot.documents.embeddings import Embedder

_ENTITY_POINTS = 3
_RELATION_POINTS = 3
_TIME_POINTS = 2
_FACET_POINTS = 1
_LEAST_COSINE = 0.55
_LEAST_SIMILARITY_POINTS = 1
_MOST_SIMILARITY_POINTS = 5


async def related_memories(
    key: str, memories: Mapping[str, Memory], embedder: Embedder | None
) -> list[tuple[str, float]]:
    """The keys and scores of the other memories that score at all: the best first, then the oldest."""
    scores = _cue_points(key, memories)
    if embedder:
        cosines = await embedder.similarities(_meaning(memories[key]), [_meaning(memories[other]) for other in scores])
        for other, cosine in zip(scores, cosines, strict=True):
            scores[other] = round(scores[other] + _similarity_points(cosine), 2)
    related = [(other, score) for other, score in scores.items() if score]
    return sorted(related, key=lambda item: -item[1])


def _meaning(memory: Memory) -> str:
    """The text to embed. The summary comes first, since a long text loses its end."""
    return f"{memory.summary}\n{memory.content}"


def _similarity_points(cosine: float) -> float:
    if cosine < _LEAST_COSINE:
        return 0
    share = (cosine - _LEAST_COSINE) / (1 - _LEAST_COSINE)
    return _LEAST_SIMILARITY_POINTS + share * (_MOST_SIMILARITY_POINTS - _LEAST_SIMILARITY_POINTS)


def _cue_points(key: str, memories: Mapping[str, Memory]) -> dict[str, float]:
    memory, cues = memories[key], cues_of(memories[key])
    scores: dict[str, float] = {}
    for other_key, other in memories.items():
        if other_key == key:
            continue
        other_cues = cues_of(other)
        joining = _relations_to(memory, other_key, other_cues.entities) | _relations_to(other, key, cues.entities)
        scores[other_key] = (
            _ENTITY_POINTS * len(cues.entities & other_cues.entities)
            + _RELATION_POINTS * len(joining)
            + _TIME_POINTS * len(cues.times & other_cues.times)
            + _FACET_POINTS * len(cues.facets & other_cues.facets)
        )
    return scores


def _relations_to(memory: Memory, key: str, entities: set[str]) -> set[tuple[str, str, str]]:
    """The relations of `memory` with an end at another memory's key or at one of its entities."""
    names = (entities | {normalize(key)}) - {""}
    triples = ((normalize(r.source), normalize(r.relation), normalize(r.target)) for r in memory.relations)
    return {(source, relation, target) for source, relation, target in triples if source in names or target in names}
