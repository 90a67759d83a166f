"""Gives each kept segment a reward and an advantage: steps 5 and 6 in docs/method.md.

A credit rule is a function `(tree, segments) -> advantages`. The built-in rules and a user's have the same form.
For each segment it gives a number, or a list with one for each of the segment's turns.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

from contextpilot.errors import UserError
from contextpilot.rollout.segments import kept_segments, scored_segments, within_budget
from contextpilot.rollout.tree import Node, Segment, Tree
from contextpilot.settings import RolloutSettings
from contextpilot.settings.references import import_function

CreditRule = Callable[[Tree, Sequence[Segment]], Iterable[float | Sequence[float]]]
NodeRewards = Callable[[Tree], dict[int, float]]

_EPSILON = 1e-6
# The shares in the blends of `shared_states`. They were tuned in the credit check, which is flat near them.
_LIKE_STATES_AFTER = 0.3
_LIKE_STATES_BEFORE = 0.5
_LATEST_FORK = 0.3
# By what factor the contexts of like states may differ in size, and the turns that led to them in length.
_SIZE_BAND = 1.1
_LENGTH_RATIO = 2


def subtree_rewards(tree: Tree) -> dict[int, float]:
    """Maps each node to the mean reward of the scored episodes that pass through it.

    If a rollout earns 1 and its one branch 0, the turns before the fork get 0.5, and those after it 1 and 0.
    """
    passing = defaultdict(list)
    for episode, reward in tree.rewards().items():
        for node in tree.path(tree.episodes[episode].last_node):
            passing[node.id].append(reward)
    return {node_id: statistics.fmean(rewards) for node_id, rewards in passing.items()}


def outcome_rewards(tree: Tree) -> dict[int, float]:
    """Maps each node to the reward of the episode that sampled it, if that is scored."""
    rewards = tree.rewards()
    return {node.id: rewards[node.episode] for node in tree.nodes if node.episode in rewards}


def subtree(tree: Tree, segments: Sequence[Segment]) -> list[float]:
    """The paper's rule: the z-score of a segment's reward among the query's kept segments."""
    return z_scores([segment.reward for segment in segments])


def balanced(tree: Tree, segments: Sequence[Segment]) -> list[float]:
    """As `subtree`, but a rollout and the scored branches that have left it by a segment's end share one advantage.

    If a rollout has two branches at its fifth turn, a segment that ends there or later, in any of the three, is
    divided by 3. Earlier ones are whole.
    """
    fork_depths = defaultdict(list)
    for episode in tree.rewards():
        resampled = tree.episodes[episode].resamples
        if resampled is not None:
            fork_depths[_initial_rollout(tree, episode)].append(len(tree.path(resampled)))
    advantages = []
    for segment, advantage in zip(segments, subtree(tree, segments), strict=True):
        rollout = _initial_rollout(tree, tree.nodes[segment.node].episode)
        depth = len(tree.path(segment.node))
        branches = sum(fork_depth <= depth for fork_depth in fork_depths[rollout])
        advantages.append(advantage / (1 + branches))
    return advantages


def outcome(tree: Tree, segments: Sequence[Segment]) -> list[float]:
    """Plain GRPO: the z-score of an episode's reward among the query's episodes, for each of its segments."""
    rewards = tree.rewards()
    advantages = dict(zip(rewards, z_scores(list(rewards.values())), strict=True))
    return [advantages[tree.nodes[segment.node].episode] for segment in segments]


def pooled(tree: Tree, segments: Sequence[Segment]) -> list[list[float]]:
    """GRPO for rollouts that share turns: a turn gets the sum of the z-scores of all the rollouts that took it.

    If three rollouts share a search and then earn 1, 1 and 0, it gets 0, and the turns after it 1.15 and -1.15.
    """
    through = _pools_by_turn(tree)
    return [[_rounded(through[node.id].total) for node in tree.turns_of(segment)] for segment in segments]


def shared_states(tree: Tree, segments: Sequence[Segment]) -> list[list[float]]:
    """As `pooled`, but for each rollout that took it, a turn gets the value after it less the value before it.

    A value is a mean z-score. Few rollouts pass through one turn, so each value is a blend of two:

    - After a turn: that of its own rollouts, and that of all those that reached a like state.
    - Before it: that of all those in a like state, and that of the forks on the way there, the latest most.

    That trades a little bias for less noise. If two rollouts read the same chunk and then earn 1 and 0, each read gets
    0.7 of its z-score, and each answer all of it. If they read different chunks, the reads get all of it, and
    the answers half.
    """
    through = _pools_by_turn(tree)
    like = _pools_of_like_states(tree, through)
    children = Counter(tree.nodes[node_id].parent for node_id in through)

    advantages = {}
    # The value of the forks up to the state after each turn. At the start it is the query's mean z-score, 0.
    fork_values: dict[int | None, float] = {None: 0.0}
    for node_id, own in sorted(through.items()):
        parent = tree.nodes[node_id].parent
        after = _blend(own.mean, like[node_id].mean, _LIKE_STATES_AFTER)
        before = 0.0 if parent is None else _blend(fork_values[parent], like[parent].mean, _LIKE_STATES_BEFORE)
        advantages[node_id] = _rounded(own.weight * (after - before))
        is_fork = children[node_id] > 1
        fork_values[node_id] = _blend(fork_values[parent], own.mean, _LATEST_FORK) if is_fork else fork_values[parent]
    return [[advantages[node.id] for node in tree.turns_of(segment)] for segment in segments]


# The values of `rollout.credit`: where a segment's reward comes from, and the rule for its advantage.
CREDIT_RULES: dict[str, tuple[NodeRewards, CreditRule]] = {
    "subtree": (subtree_rewards, subtree),
    "balanced": (subtree_rewards, balanced),
    "outcome": (outcome_rewards, outcome),
    "pooled": (subtree_rewards, pooled),
    "shared_states": (subtree_rewards, shared_states),
}


def import_credit_rule(reference: str) -> CreditRule:
    return import_function(reference, "credit rule", "tree", "segments")


def assign_credit(tree: Tree, settings: RolloutSettings) -> tuple[Segment, ...]:
    """Returns the query's training rows. A kept segment whose last turn has no reward is dropped."""
    name = settings.credit
    node_rewards, rule = CREDIT_RULES.get(name) or (subtree_rewards, import_credit_rule(name))
    rewards, is_distinct = node_rewards(tree), settings.branching == "distinct"
    segments = tuple(
        Segment(first_node=turns[0].id, node=turns[-1].id, reward=rewards[turns[-1].id], advantage=0.0)
        for turns in (scored_segments(tree, rewards) if is_distinct else kept_segments(tree, settings))
        if turns[-1].id in rewards
    )
    if not segments:
        return ()
    # A custom rule may start from the paper's advantages.
    segments = _credited(tree, segments, subtree(tree, segments), "The credit rule subtree")
    segments = _credited(tree, segments, rule(tree, segments), f"The credit rule {name}")
    return within_budget(segments, settings.row_budget) if is_distinct else segments


def z_scores(rewards: Sequence[float]) -> list[float]:
    """Standardizes rewards by their sample deviation: [1, 0] gives [0.707, -0.707], and a single reward 0."""
    if len(rewards) < 2:
        return [0.0] * len(rewards)
    mean, deviation = statistics.mean(rewards), statistics.stdev(rewards)
    return [(reward - mean) / (deviation + _EPSILON) for reward in rewards]


def rollout_z_scores(tree: Tree) -> dict[int, float]:
    """As `z_scores`, by scored episode. Each counts as often as rollouts took it, which may be a fraction."""
    rewards = tree.rewards()
    weights = [tree.episodes[episode].weight for episode in rewards]
    mean = statistics.fmean(rewards.values(), weights)
    surpluses = [round(reward - mean, 12) for reward in rewards.values()]  # Equal rewards are to give exactly 0.
    squares = math.fsum(weight * surplus**2 for weight, surplus in zip(weights, surpluses, strict=True))
    deviation = math.sqrt(squares / max(1, sum(weights) - 1))
    return {episode: surplus / (deviation + _EPSILON) for episode, surplus in zip(rewards, surpluses, strict=True)}


@dataclass
class _Pool:
    """Some rollouts: how many they are, and the sum of their z-scores."""

    weight: float = 0.0
    total: float = 0.0

    def add(self, weight: float, total: float) -> None:
        self.weight += weight
        self.total += total

    @property
    def mean(self) -> float:
        return self.total / self.weight


def _pools_by_turn(tree: Tree) -> dict[int, _Pool]:
    """Maps each node to the scored rollouts that took it."""
    through: dict[int, _Pool] = defaultdict(_Pool)
    for index, z_score in rollout_z_scores(tree).items():
        episode = tree.episodes[index]
        for node in tree.path(episode.last_node):
            through[node.id].add(episode.weight, episode.weight * z_score)
    return through


def _pools_of_like_states(tree: Tree, through: Mapping[int, _Pool]) -> dict[int, _Pool]:
    """Maps each node to the rollouts that reached a state like the one after it."""
    like = {}
    for nodes in _like_states(tree.nodes[node_id] for node_id in sorted(through)):
        shared, shortest = _Pool(), min(len(node.output) for node in nodes)
        for node in nodes:
            # A note's result does not show its text, so only its length tells a copied chunk from a useful note.
            is_long = len(node.output) > _LENGTH_RATIO * shortest
            # And `finish` returns the same for a right answer and a wrong one.
            like[node.id] = _Pool() if is_long or node.stop_reason else shared
            like[node.id].add(through[node.id].weight, through[node.id].total)
    return like


def _like_states(nodes: Iterable[Node]) -> Iterable[list[Node]]:
    """Groups turns after which the tools have returned the same so far, and the contexts are about as large.

    The model's own words may differ. A turn that only pads the context is never taken for one that read something.
    """
    histories: dict[Hashable, int] = {}  # Numbers each sequence of results.
    history_after: dict[int | None, int | None] = {None: None}
    groups = defaultdict(list)
    for node in nodes:
        history_after[node.id] = histories.setdefault((history_after[node.parent], node.results), len(histories))
        size_band = int(math.log(1 + node.tokens_after, _SIZE_BAND))
        groups[history_after[node.id], size_band].append(node)
    return groups.values()


def _blend(value: float, other: float, share_of_other: float) -> float:
    return (1 - share_of_other) * value + share_of_other * other


def _rounded(advantage: float) -> float:
    """A turn that all rollouts share is to have exactly 0, and no remainder of floating point."""
    return round(advantage, 9)


def _initial_rollout(tree: Tree, episode: int) -> int:
    """The rollout that a branch left, or the episode itself."""
    resampled = tree.episodes[episode].resamples
    return episode if resampled is None else tree.nodes[resampled].episode


def _credited(tree: Tree, segments: Sequence[Segment], returned: object, source: str) -> tuple[Segment, ...]:
    """The segments with what a rule returned for them."""
    if not isinstance(returned, Iterable) or isinstance(returned, Mapping):
        raise UserError(f"{source} returned {returned!r}, not a list with an advantage for each segment.")
    values = list(returned)
    if len(values) != len(segments):
        raise UserError(f"{source} returned {len(values)} advantages for {len(segments)} segments.")
    credited = []
    for segment, value in zip(segments, values, strict=True):
        if isinstance(value, list | tuple):
            lengths = [len(node.output) for node in tree.turns_of(segment)]
            by_turn = tuple(_finite(each, source) for each in value)
            if len(by_turn) != len(lengths):
                raise UserError(f"{source} gave {len(by_turn)} advantages for a segment of {len(lengths)} turns.")
            fields = {"advantage": statistics.fmean(by_turn, lengths), "turn_advantages": by_turn}
            credited.append(segment.model_copy(update=fields))
        else:
            credited.append(segment.model_copy(update={"advantage": _finite(value, source)}))
    return tuple(credited)


def _finite(value: object, source: str) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise UserError(f"{source} gave {value!r}, which is not a finite number.")
    return float(value)
