"""Splits episodes into segments, and chooses those that the row budget keeps: steps 1 and 4 in docs/method.md."""

import math
import random
from collections.abc import Container, Sequence

from contextpilot.rollout.tree import Node, Segment, Tree
from contextpilot.settings import RolloutSettings

Turns = list[Node]


def episode_segments(tree: Tree, episode: int) -> list[Turns]:
    """Groups an episode's turns into segments. A branch leaves out its parent's, so that no turn trains twice."""
    segments: list[Turns] = []
    for node in tree.own_turns(episode):
        if not node.output:
            continue
        if node.starts_segment or not segments:
            segments.append([])
        segments[-1].append(node)
    return segments


def initial_segments(tree: Tree, settings: RolloutSettings) -> list[Turns]:
    """Keeps up to `segments_per_rollout` of each initial rollout, or fewer if those alone would pass the budget."""
    rollouts = [episode_segments(tree, episode) for episode in tree.initial_rollouts()]
    share = settings.segments_per_rollout
    while share > 1 and sum(min(share, len(segments)) for segments in rollouts) > settings.row_budget:
        share -= 1
    kept = []
    for segments in rollouts:
        kept += [segments[index] for index in evenly_spaced(len(segments), share)]
    return kept


def kept_segments(tree: Tree, settings: RolloutSettings) -> list[Turns]:
    """Fills the row budget: the initial rollouts' segments, each branch's first in rank order, then their others."""
    firsts, others = [], []
    for branch in tree.branches():
        segments = episode_segments(tree, branch)
        firsts += segments[:1]
        others += segments[1:]
    ranked = initial_segments(tree, settings) + firsts + others
    return ranked[: settings.row_budget]


def scored_segments(tree: Tree, scored: Container[int]) -> list[Turns]:
    """Every segment of every episode, up to its last turn that a scored episode passes through."""
    segments = [turns for episode in range(len(tree.episodes)) for turns in episode_segments(tree, episode)]
    return [[node for node in turns if node.id in scored] for turns in segments if turns[0].id in scored]


def within_budget(segments: Sequence[Segment], budget: int) -> tuple[Segment, ...]:
    """Keeps at most `budget` credited rows, by priority sampling: the larger its advantage, the likelier a row is kept.

    A row that was kept with the chance 1/2 has its advantage doubled, so the sum over the rows stays unbiased.
    """
    chance = random.Random(repr(segments))
    priorities = {segment.node: _size(segment) / (1 - chance.random()) for segment in segments}
    ranked = sorted(segments, key=lambda segment: -priorities[segment.node])
    threshold = priorities[ranked[budget].node] if len(ranked) > budget else 0.0
    kept = [_scaled(each, threshold / _size(each)) if 0 < _size(each) < threshold else each for each in ranked[:budget]]
    return tuple(sorted(kept, key=lambda segment: segment.node))


def _size(segment: Segment) -> float:
    return math.hypot(*(segment.turn_advantages or [segment.advantage]))


def _scaled(segment: Segment, factor: float) -> Segment:
    by_turn = tuple(factor * advantage for advantage in segment.turn_advantages)
    return segment.model_copy(update={"advantage": factor * segment.advantage, "turn_advantages": by_turn})


def evenly_spaced(count: int, keep: int) -> list[int]:
    """Picks at most `keep` indices below `count`, always with the last: 4 of 10 are [0, 3, 6, 9]."""
    last = count - 1
    if count <= keep:
        return list(range(count))
    return [step * last // (keep - 1) for step in range(keep - 1)] + [last]
