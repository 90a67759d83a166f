"""Each arm's gradient from one query, by the trainer's own choice of branches, segments and advantages."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import yaml

from benchmarks.credit_check.world import Array, World, state_of
from contextpilot.files import CONFIG_DIR
from contextpilot.rollout.branching import choose_branches
from contextpilot.rollout.credit import assign_credit
from contextpilot.rollout.distinct import DistinctRollouts
from contextpilot.rollout.episode import derive_seed
from contextpilot.rollout.query import wants_more
from contextpilot.rollout.tree import Segment, Tree
from contextpilot.settings import RolloutSettings

Arm = tuple[str, str]
"""A branching strategy and a credit rule."""
GRPO: Arm = ("none", "outcome")
UNBIASED: Arm = ("none", "unbiased")
"""A control, and no setting: REINFORCE with a leave-one-out baseline, every token weighing the same."""
TRUE_VALUES = "true advantages"
"""A control too: the kept rows, each with the sum of its actions' true advantages."""
LOSSES = ("seq-mean-token-mean", "token-mean")
"""The recipes' loss, in which every row weighs the same, and the one in which every token does."""
ADAPTIVE_GRPO: Arm = ("adaptive", "outcome")
_BEST = yaml.safe_load((CONFIG_DIR / "train/method/best.yaml").read_text())["contextpilot"]["rollout"]
BEST: Arm = ("best", _BEST["credit"])
_ROLLOUTS = {"best": _BEST, "adaptive": {"branching": "none", "extra": 8}}
"""The rollouts of `method=best` as it is shipped, and plain GRPO's with extra ones."""
WITH_LABELS = ("evidence_credit", "evidence_reward")
_TRIED = {name: f"benchmarks.credit_check.rules:{name}" for name in ("parent", "siblings", *WITH_LABELS)}


@dataclass(frozen=True)
class Draws:
    """One row for each query."""

    gradients: dict[str, Array]
    """By loss."""
    tokens: Array


def draw(world: World, arms: Sequence[Arm], queries: int, seed: int) -> dict[Arm, Draws]:
    """All arms share a query's initial rollouts, and the rules of a strategy its branches, so they compare in pairs."""
    chance = random.Random(seed)
    rules: dict[str, dict[str, RolloutSettings]] = defaultdict(dict)
    for branching, rule in arms:
        credit = "subtree" if rule in (UNBIASED[1], TRUE_VALUES) else _TRIED.get(rule, rule)
        rules[branching][rule] = RolloutSettings(
            **_ROLLOUTS.get(branching, {"branching": branching}) | {"credit": credit}
        )
    shape = (queries, world.logits.size)
    draws = {arm: Draws({loss: np.zeros(shape) for loss in LOSSES}, np.zeros(queries)) for arm in arms}
    for query in range(queries):
        initial = Tree(task_id="world")
        for _ in range(RolloutSettings().initial):
            initial = initial.with_episode(world.play(0, chance))
        for branching, by_rule in rules.items():
            settings = next(iter(by_rule.values()))
            if branching in _ROLLOUTS:  # With seeds of their own, so that the other arms' draws stay as they are.
                tree = asyncio.run(_adaptive_tree(world, initial, settings, derive_seed(seed, query)))
            else:
                tree = _branched(world, initial, settings, chance)
            tokens = sum(len(node.output) for node in tree.nodes)
            for rule, settings in by_rule.items():
                for loss, weights in _turn_weights(world, tree, rule, settings).items():
                    draws[branching, rule].gradients[loss][query] = gradient(world, tree, weights)
                draws[branching, rule].tokens[query] = tokens
    return draws


def _branched(world: World, initial: Tree, settings: RolloutSettings, chance: random.Random) -> Tree:
    tree = initial
    for chosen in choose_branches(initial, settings, chance.getrandbits(32)):
        turns = world.play(state_of(tree.nodes[chosen.node]), chance)
        tree = tree.with_episode(turns, chosen.node, chosen.sensitivity)
    return tree


async def _adaptive_tree(world: World, initial: Tree, settings: RolloutSettings, seed: int) -> Tree:
    if settings.branching != "distinct":
        tree, chance = initial, random.Random(seed)
        for _ in range(settings.extra if wants_more(initial, had_signal=False) else 0):
            tree = tree.with_episode(world.play(0, chance))
        return tree
    rollouts, empty = DistinctRollouts(world.play_forked, 0, seed), Tree(task_id="world")
    await rollouts.add(settings.initial)
    if wants_more(rollouts.added_to(empty), had_signal=False):
        await rollouts.add(settings.extra, settings.late_forks)
    return rollouts.added_to(empty)


def row_weights(tree: Tree, segments: Iterable[Segment], loss: str) -> dict[int, float]:
    """The weight of each trained turn's log-probs. The batch's count of rows or tokens divides all alike: left out."""
    weights = {}
    for segment in segments:
        turns = tree.nodes[segment.first_node : segment.node + 1]
        tokens = 1 if loss == "token-mean" else sum(len(node.output) for node in turns)
        for node, advantage in zip(turns, segment.turn_advantages or [segment.advantage] * len(turns), strict=True):
            weights[node.id] = advantage / tokens
    return weights


def gradient(world: World, tree: Tree, weights: Mapping[int, float]) -> Array:
    """Of the weighted sum of these turns' log-probs."""
    choices = [tree.nodes[node].output[0] for node in weights]
    chosen = np.bincount(choices, list(weights.values()), world.logits.size).reshape(world.logits.shape)
    return (chosen - chosen.sum(axis=1, keepdims=True) * world.policy).ravel()


def _turn_weights(world: World, tree: Tree, rule: str, settings: RolloutSettings) -> dict[str, dict[int, float]]:
    if rule == UNBIASED[1]:
        rewards = [tree.nodes[episode.last_node].reward or 0.0 for episode in tree.episodes]
        gains = [reward - (sum(rewards) - reward) / (len(rewards) - 1) for reward in rewards]
        return {loss: {node.id: gains[node.episode] / len(rewards) for node in tree.nodes} for loss in LOSSES}
    segments = assign_credit(tree, settings)
    if rule == TRUE_VALUES:
        true = (world.action_values - world.state_values[:, None]).ravel().tolist()
        sums = [sum(true[node.output[0]] for node in tree.nodes[s.first_node : s.node + 1]) for s in segments]
        segments = tuple(s.model_copy(update={"advantage": total}) for s, total in zip(segments, sums, strict=True))
    return {loss: row_weights(tree, segments, loss) for loss in LOSSES}
