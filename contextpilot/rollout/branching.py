"""Chooses which actions of the initial rollouts are sampled again: steps 2 and 3 in docs/method.md.

A branching strategy is a function `(tree, node, following) -> float` that scores the action `node`. `following` is
the next sampled turn of its rollout. The built-in strategies and a user's have the same form.

This is the paper's way, and the default. `method=best` uses `distinct.py` in its place.
"""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from numbers import Real

from contextpilot.errors import UserError
from contextpilot.rollout.segments import initial_segments
from contextpilot.rollout.tree import Node, Tree
from contextpilot.settings import RolloutSettings
from contextpilot.settings.references import import_function

Strategy = Callable[[Tree, Node, Node], float]


def context_change(tree: Tree, node: Node, following: Node, weight: float = 1.0) -> float:
    """How much the action grew or shrank the prompt, before any forced cleanup. From 200 tokens to 50 is 0.75."""
    return weight * abs(node.tokens_after - node.tokens_before) / node.tokens_before


def entropy_change(tree: Tree, node: Node, following: Node, weight: float = 1.0) -> float:
    """How much less sure the model is after the action than it was in its rollout's first turn."""
    first = tree.path(node.id)[0]
    return weight * (following.entropy - first.entropy)


def sensitivity(
    tree: Tree, node: Node, following: Node, context_weight: float = 1.0, entropy_weight: float = 1.0
) -> float:
    """The paper's score: the weighted sum of the two changes."""
    return context_change(tree, node, following, context_weight) + entropy_change(tree, node, following, entropy_weight)


def built_in_strategies(settings: RolloutSettings, seed: int) -> dict[str, Strategy]:
    """The values of `rollout.branching`, with the run's weights and the query's seed filled in."""
    context_weight, entropy_weight = settings.context_weight, settings.entropy_weight
    rng = random.Random(seed)
    return {
        "sensitivity": partial(sensitivity, context_weight=context_weight, entropy_weight=entropy_weight),
        "context": partial(context_change, weight=context_weight),
        "entropy": partial(entropy_change, weight=entropy_weight),
        "random": lambda tree, node, following: rng.random(),
    }


def import_strategy(reference: str) -> Strategy:
    return import_function(reference, "branching strategy", "tree", "node", "following")


@dataclass(frozen=True)
class Candidate:
    node: int
    sensitivity: float


def choose_branches(tree: Tree, settings: RolloutSettings, seed: int) -> list[Candidate]:
    """Returns the best-scored actions, as many as the free rows pay for. Ties go to the earlier node.

    With the defaults, 8 rollouts of 8 segments leave 128 - 64 rows free, which pay for 64 // 5 = 12 branches.
    """
    name = settings.branching
    if name == "none":
        return []
    strategy = built_in_strategies(settings, seed).get(name) or import_strategy(name)
    candidates: list[Candidate] = []
    for node, following in _actions(tree):
        score = strategy(tree, node, following)
        if not isinstance(score, Real) or not math.isfinite(score):
            raise UserError(f"The branching strategy {name} gave {score!r}, which is not a finite number.")
        candidates.append(Candidate(node.id, float(score)))
    candidates.sort(key=lambda candidate: -candidate.sensitivity)
    free_rows = settings.row_budget - len(initial_segments(tree, settings))
    return candidates[: free_rows // settings.rows_per_branch]


def _actions(tree: Tree) -> Iterator[tuple[Node, Node]]:
    """Yields each sampled turn of an initial rollout with the next one. A rollout's last turn has none."""
    for episode in tree.initial_rollouts():
        sampled = [node for node in tree.own_turns(episode) if node.output and not node.inserted]
        yield from pairwise(sampled)
