"""Which actions of the initial rollouts are sampled again."""

import random
from dataclasses import dataclass
from itertools import pairwise

from contextpilot.rollout.segments import initial_segments
from contextpilot.rollout.strategies import own_branching
from contextpilot.rollout.tree import Tree
from contextpilot.settings import RolloutSettings
from contextpilot.settings.references import is_reference


@dataclass(frozen=True)
class Candidate:
    node: int
    sensitivity: float


def choose_branches(tree: Tree, settings: RolloutSettings, seed: int) -> list[Candidate]:
    """As many of the most sensitive actions as the free rows pay for, best first. Ties go to the earlier node."""
    if settings.branching == "none":
        return []
    room = settings.row_budget - len(initial_segments(tree, settings))
    ranked = sorted(candidates(tree, settings, seed), key=lambda candidate: -candidate.sensitivity)
    return ranked[: room // settings.rows_per_branch]


def candidates(tree: Tree, settings: RolloutSettings, seed: int) -> list[Candidate]:
    """Every sampled action of an initial rollout that has a following turn, scored by the strategy."""
    chance = random.Random(seed)
    own = own_branching(settings.branching) if is_reference(settings.branching) else None
    found = []
    for number, episode in enumerate(tree.episodes):
        if episode.resamples is not None:
            continue
        sampled = [node for node in tree.own_turns(number) if node.output and not node.inserted]
        for node, following in pairwise(sampled):
            context = settings.context_weight * abs(node.tokens_after - node.tokens_before) / node.tokens_before
            entropy = settings.entropy_weight * (following.entropy - sampled[0].entropy)
            scores = {
                "sensitivity": context + entropy,
                "context": context,
                "entropy": entropy,
                "random": chance.random(),
            }
            found.append(Candidate(node.id, own(tree, node, following) if own else scores[settings.branching]))
    return found
