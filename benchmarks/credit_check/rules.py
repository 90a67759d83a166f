"""Credit rules that did not beat the paper's. Each is a value of `rollout.credit`, as `module:attribute`."""

from collections import defaultdict
from collections.abc import Sequence
from math import fsum, sqrt

from contextpilot.rollout.tree import Segment, Tree

_EPSILON = 1e-6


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
