"""The reward and advantage of each kept segment."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from contextpilot.rollout.segments import kept_segments
from contextpilot.rollout.strategies import own_credit
from contextpilot.rollout.tree import Segment, Tree
from contextpilot.settings import RolloutSettings
from contextpilot.settings.references import is_reference

_EPSILON = 1e-6


def assign_credit(tree: Tree, settings: RolloutSettings) -> tuple[Segment, ...]:
    """A segment that no scored episode speaks for is dropped. A user's rule replaces the advantages of `subtree`."""
    segments = _z_scored(tree, settings)
    if settings.credit == "balanced":
        advantages = _balanced(tree, segments)
    elif segments and is_reference(settings.credit):
        advantages = own_credit(settings.credit)(tree, segments)
    else:
        return segments
    return tuple(
        segment.model_copy(update={"advantage": advantage})
        for segment, advantage in zip(segments, advantages, strict=True)
    )


def _z_scored(tree: Tree, settings: RolloutSettings) -> tuple[Segment, ...]:
    scored = {
        number: reward
        for number, episode in enumerate(tree.episodes)
        if (reward := tree.nodes[episode.last_node].reward) is not None
    }
    kept = kept_segments(tree, settings)
    if settings.credit != "outcome":
        values = _subtree_means(tree, scored)
        rewarded = [(turns, values[turns[-1].id]) for turns in kept if turns[-1].id in values]
        group = [reward for _, reward in rewarded]
    else:
        rewarded = [(turns, scored[turns[-1].episode]) for turns in kept if turns[-1].episode in scored]
        group = list(scored.values())
    advantages = dict(zip(group, z_scores(group), strict=True))
    return tuple(
        Segment(first_node=turns[0].id, node=turns[-1].id, reward=reward, advantage=advantages[reward])
        for turns, reward in rewarded
    )


def _balanced(tree: Tree, segments: Sequence[Segment]) -> list[float]:
    """Each advantage is shared among a rollout and its scored branches that have begun by the segment's last turn."""
    depths: list[int] = []
    for node in tree.nodes:
        depths.append(0 if node.parent is None else depths[node.parent] + 1)
    origins, forks = [], defaultdict(list)
    for number, episode in enumerate(tree.episodes):
        origins.append(number if episode.resamples is None else tree.nodes[episode.resamples].episode)
        if episode.resamples is not None and tree.nodes[episode.last_node].reward is not None:
            forks[origins[-1]].append(depths[episode.resamples])
    begun = [sum(depth <= depths[s.node] for depth in forks[origins[tree.nodes[s.node].episode]]) for s in segments]
    return [segment.advantage / (1 + branches) for segment, branches in zip(segments, begun, strict=True)]


def z_scores(rewards: Sequence[float]) -> list[float]:
    if len(rewards) < 2:
        return [0.0] * len(rewards)
    mean, deviation = statistics.mean(rewards), statistics.stdev(rewards)
    return [(reward - mean) / (deviation + _EPSILON) for reward in rewards]


def _subtree_means(tree: Tree, scored: dict[int, float]) -> dict[int, float]:
    """For each node, the mean reward of the scored episodes that pass through it."""
    passing: dict[int, list[float]] = defaultdict(list)
    for number, reward in scored.items():
        for node in tree.path(tree.episodes[number].last_node):
            passing[node.id].append(reward)
    return {node_id: statistics.fmean(rewards) for node_id, rewards in passing.items()}
