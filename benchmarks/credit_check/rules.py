"""Credit rules that were tried, and are not shipped. Each is a value of `rollout.credit`, as `module:attribute`."""

from collections import defaultdict
from collections.abc import Sequence
from math import fsum, sqrt

from benchmarks.credit_check.world import evidence_share
from contextpilot.rollout.credit import outcome, z_scores
from contextpilot.rollout.tree import Segment, Tree

_EPSILON = 1e-6
_EVIDENCE_WEIGHT = 2  # In z-scores. As rewards deviate by about 0.5, that is a weight of 1 in the reward.


def parent(tree: Tree, segments: Sequence[Segment]) -> list[float]:
    """A segment's value less that of the state in which it began."""
    rewards = _rewards_through(tree)
    return _scaled([s.reward - _mean(rewards[tree.nodes[s.first_node].parent]) for s in segments], segments)


def siblings(tree: Tree, segments: Sequence[Segment]) -> list[float]:
    """A segment's value less the mean of the episodes that parted from it last before it began: leave one out."""
    rewards, gains = _rewards_through(tree), []
    for segment in segments:
        node = tree.nodes[segment.first_node]
        while node.parent is not None and len(rewards[node.parent]) == len(rewards[node.id]):
            node = tree.nodes[node.parent]
        fork, own = rewards[node.parent], rewards[node.id]
        others = len(fork) - len(own)
        gains.append(segment.reward - (fsum(fork) - fsum(own)) / others if others else 0.0)
    return _scaled(gains, segments)


def evidence_credit(tree: Tree, segments: Sequence[Segment]) -> list[list[float]]:
    """Plain GRPO, and for each turn the evidence that it lost. It reads labels, which no tree holds."""
    change = {
        node.parent: evidence_share(node) - evidence_share(tree.nodes[node.parent])
        for node in tree.nodes
        if node.parent is not None
    }
    return [
        [advantage + _EVIDENCE_WEIGHT * change.get(node.id, 0) for node in tree.turns_of(segment)]
        for segment, advantage in zip(segments, outcome(tree, segments), strict=True)
    ]


def evidence_reward(tree: Tree, segments: Sequence[Segment]) -> list[float]:
    """Its control: plain GRPO with the same labels in the reward."""
    ends = [tree.nodes[episode.last_node] for episode in tree.episodes]
    advantages = z_scores([(end.reward or 0.0) + evidence_share(end) for end in ends])
    return [advantages[tree.nodes[segment.node].episode] for segment in segments]


def _rewards_through(tree: Tree) -> dict[int | None, list[float]]:
    """The rewards of the scored episodes through each node, and under None those of all."""
    rewards: dict[int | None, list[float]] = defaultdict(list)
    for node in reversed(tree.nodes):
        if node.reward is not None:
            rewards[node.id].append(node.reward)
        rewards[node.parent] += rewards[node.id]
    return rewards


def _scaled(gains: list[float], segments: Sequence[Segment]) -> list[float]:
    """By the deviation that the paper's rule divides by."""
    mean = _mean([segment.reward for segment in segments])
    deviation = sqrt(fsum((segment.reward - mean) ** 2 for segment in segments) / max(1, len(segments) - 1))
    return [gain / (deviation + _EPSILON) for gain in gains]


def _mean(values: Sequence[float]) -> float:
    return fsum(values) / len(values)
