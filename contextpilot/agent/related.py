"""Which memories belong with a given one."""

from collections.abc import Mapping

from contextpilot.agent.context import Memory
from contextpilot.agent.cues import cues_of, normalize

_ENTITY_POINTS = 3
_RELATION_POINTS = 3
_TIME_POINTS = 2
_FACET_POINTS = 1


def related_memories(key: str, memories: Mapping[str, Memory]) -> list[tuple[str, int]]:
    """The keys and scores of the other memories that score at all: the best first, then the oldest."""
    memory, cues = memories[key], cues_of(memories[key])
    scores = {}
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
    return sorted(((key, score) for key, score in scores.items() if score), key=lambda item: -item[1])


def _relations_to(memory: Memory, key: str, entities: set[str]) -> set[tuple[str, str, str]]:
    """The relations of `memory` with an end at another memory's key or at one of its entities."""
    names = (entities | {normalize(key)}) - {""}
    triples = ((normalize(r.source), normalize(r.relation), normalize(r.target)) for r in memory.relations)
    return {(source, relation, target) for source, relation, target in triples if source in names or target in names}
