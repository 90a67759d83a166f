"""A credit rule that pools the rollouts that pass through like states. docs/credit.md has its figures."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from contextpilot.rollout.credit import rollout_z_scores
from contextpilot.rollout.tree import Node, Segment, Tree

_SHRINKAGE = 0.4
_SIZE_BAND = 1.1


def shared_states(tree: Tree, segments: Sequence[Segment]) -> list[list[float]]:
    """As `pooled`, but a turn is also judged by the rollouts that passed through like states before and after it.

    Its advantage is the value after it less the value before it, for each rollout that took it. A value is a mean
    z-score of few rollouts, so it is drawn towards that of a wider group. That trades a little bias for less noise.

    It is not shipped, since a turn that only pads the context can earn what others earned by reading.
    """
    through_turn: dict[int, _Pool] = defaultdict(_Pool)
    through_state: dict[tuple[int, int], _Pool] = defaultdict(_Pool)
    around: dict[int, tuple[_Pool, _Pool]] = {}
    for episode, z_score in rollout_z_scores(tree).items():
        turns, weight = tree.path(tree.episodes[episode].last_node), tree.episodes[episode].weight
        states = [through_state[_state(depth, node)] for depth, node in enumerate(turns)]
        for pool in (*states, *(through_turn[node.id] for node in turns)):
            pool.add(z_score, weight)
        # No state follows the last turn, whose value is its own reward.
        following = [*states[1:], through_turn[turns[-1].id]]
        around |= {node.id: (before, after) for node, before, after in zip(turns, states, following, strict=True)}

    def advantage(node: Node) -> float:
        own, (state_before, state_after) = through_turn[node.id], around[node.id]
        value_after = (1 - _SHRINKAGE) * own.mean + _SHRINKAGE * state_after.mean
        value_before = (1 - _SHRINKAGE) * state_before.mean  # The wider group is the query, whose mean z-score is 0.
        return round(own.weight * (value_after - value_before), 9)

    return [[advantage(node) for node in tree.turns_of(segment)] for segment in segments]


@dataclass
class _Pool:
    """The weighted z-scores of some rollouts."""

    weight: float = 0.0
    total: float = 0.0

    def add(self, z_score: float, weight: float) -> None:
        self.weight += weight
        self.total += weight * z_score

    @property
    def mean(self) -> float:
        return self.total / self.weight


def _state(depth: int, node: Node) -> tuple[int, int]:
    """What like states have in common: as many turns behind them, and about as large a context."""
    return depth, int(math.log(1 + node.tokens_before, _SIZE_BAND))
