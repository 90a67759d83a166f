"""Draws a query's rollouts so that no token is generated twice: `rollout.branching=distinct`.

Only the first rollout is generated from the start. Every other one follows it for free, token by token, each time
with the probability that the policy gave that token. Where it does not follow, it forks: it samples any *other* token,
and is generated from there. So forks fall where the policy was unsure, no branch repeats the action that it replaces,
and a path stands, on average, for as many rollouts as independent sampling would send down it.

A fork costs only the turns that are left. So `rollout.late_forks` splits the rollouts into fractions as they near the
end. Each fraction follows or forks by itself, and counts for what it is. The split adds no bias, but choosing it from
the first rollouts does: a reward of 1 in 20 then has about half its weight, and a long episode as rare a third more.

`rollout.fork_tools` saves more tokens: all the rollouts follow a turn that calls none of those tools. Such
a turn gets no credit of its own, and drifts unless the KL term holds it (`training.kl_tokens`). A faulty turn is forked
all the same, or its fault would never be trained away.
"""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from contextpilot.policy.policy import Completion, Policy, Request
from contextpilot.rollout.episode import OnSampled, derive_seed
from contextpilot.rollout.tree import Tree, Turn

# Less probability than this may be left over from rounding alone.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Fork:
    """Where a branch leaves a turn: it keeps the tokens before `position`, and takes none of `taken` there."""

    turn: Turn
    position: int
    taken: tuple[int, ...]
    """The tokens that other episodes have sampled at this place."""
    mass: float
    """The probability of all the other tokens."""


Play = Callable[[Any, Fork | None, int, OnSampled], Awaitable[list[Turn]]]
"""Plays from a state to the episode's end, with a seed. Its first turn starts at the fork, if there is one."""


@dataclass(eq=False)
class _Path:
    """An episode, with the branches that have left it."""

    fork: Fork | None
    seed: int
    depth: int
    """The turns that it inherits."""
    entered: float = 0
    """The rollouts that took this path, with those that have left it since."""
    turns: list[Turn] = field(default_factory=list)
    sampled: dict[int, tuple[Any, Turn]] = field(default_factory=dict)
    """By its index, each sampled turn with the state before it."""
    branches: dict[tuple[int, int], "_Path"] = field(default_factory=dict)
    """By the index of the turn and the position of the token at which they left."""


class DistinctRollouts:
    def __init__(self, play: Play, start: Any, seed: int, fork_tools: Collection[str] | None = None) -> None:
        self._play = play
        self._fork_tools = fork_tools
        self._start = start
        self._root = _Path(None, seed, depth=0)
        self._rounds = 0
        self._longest = 0
        self._late_forks = 1

    async def add(self, count: int, late_forks: int = 1) -> None:
        """Draws `count` more rollouts. A branch starts as soon as its turn has ended, and waits for nothing else.

        Only the last round may have `late_forks`, and not the first, which shows how long the episodes are.
        """
        self._rounds += 1
        self._longest = max(path.depth + len(path.turns) for path in self._paths())
        self._late_forks = late_forks
        try:
            async with asyncio.TaskGroup() as self._running:
                self._send(self._root, self._start, self._root.entered + count)
            return
        except ExceptionGroup as failures:
            first = failures.exceptions[0]
        raise first  # Outside the handler, so that it keeps its own cause.

    def added_to(self, tree: Tree) -> Tree:
        """Returns `tree` with an episode for each distinct rollout, every branch after the episode that it left."""
        resampled: dict[_Path, int] = {}
        for path in self._paths():
            for (index, _), branch in path.branches.items():
                resampled[branch] = len(tree.nodes) + index
            stayed = path.entered - sum(branch.entered for branch in path.branches.values())
            copied = path.fork.position if path.fork and path.turns[0].output else 0
            tree = tree.with_episode(path.turns, resampled.get(path), samples=round(stayed, 9), copied_tokens=copied)
        return tree

    def _paths(self) -> list[_Path]:
        paths = [self._root]
        for path in paths:
            paths += [branch for _, branch in sorted(path.branches.items())]
        return paths

    def _send(self, path: _Path, state: Any, rollouts: float) -> None:
        """Sends `rollouts` down a path that starts in `state`, those of earlier rounds among them."""
        is_new = not path.entered
        # These have been drawn already, and go where they went. On a new path, that is the one that generates it.
        settled = round(path.entered) or 1
        path.entered = rollouts
        chance = random.Random(derive_seed(path.seed, "followers", self._rounds))

        def follow(before: Any, turn: Turn, index: int) -> None:
            nonlocal rollouts, settled
            path.sampled[index] = (before, turn)
            own_fork = path.fork if index == 0 else None
            # Those who arrive at a fork go on sampling its turn, whichever tool the first of them came to call.
            if not own_fork and not self._may_fork_in(turn):
                return
            draws = max(settled, round(rollouts * self._draws_per_rollout(path.depth + index)))
            followers, share = draws - settled, rollouts / draws
            for fork, leave_chance in _places_to_leave(turn, own_fork) if draws > 1 else ():
                # The expected number, rounded at random: less noise than a coin for each follower.
                leaving = int(followers * leave_chance + chance.random())
                branch = path.branches.get((index, fork.position))
                left_before = round(branch.entered) if branch else 0
                if leaving or branch:
                    followers -= leaving
                    settled -= left_before
                    rollouts -= (leaving + left_before) * share
                    branch = branch or _Path(fork, derive_seed(path.seed, index, fork.position), path.depth + index)
                    path.branches[index, fork.position] = branch
                    self._send(branch, before, (leaving + left_before) * share)

        async def generate() -> None:
            path.turns = await self._play(state, path.fork, path.seed, follow)

        if is_new:
            self._running.create_task(generate())
        for index, (before, turn) in list(path.sampled.items()):
            follow(before, turn, index)

    def _draws_per_rollout(self, depth: int) -> float:
        """The inverse of a fork's cost, up to `late_forks`: 2 where half of the longest episode is left."""
        turns_left = max(1, self._longest - depth)
        return min(self._late_forks, max(1, self._longest / turns_left))

    def _may_fork_in(self, turn: Turn) -> bool:
        is_faulty = turn.tool_error or not turn.message.calls
        return self._fork_tools is None or is_faulty or turn.message.calls[0].name in self._fork_tools


def _places_to_leave(turn: Turn, own: Fork | None) -> Iterator[tuple[Fork, float]]:
    """Yields a fork for each of a turn's tokens, with the chance that a rollout which has come so far takes it.

    A branch's first turn begins at its `own` fork. Those who arrive there have already passed over the tokens taken.
    """
    for position in range(own.position if own else 0, len(turn.logprobs)):
        taken, mass = (own.taken, own.mass) if own and position == own.position else ((), 1.0)
        left = mass - math.exp(turn.logprobs[position])
        if left > _ROUNDING:
            yield Fork(turn, position, (*taken, turn.output[position]), left), left / mass


class ForkedPolicy:
    """Starts an episode's first turn at a fork, and leaves the later ones to `policy`."""

    def __init__(self, policy: Policy, fork: Fork) -> None:
        self._policy = policy
        self._fork: Fork | None = fork

    async def complete(self, request: Request) -> Completion:
        fork, self._fork = self._fork, None
        if fork is None:
            return await self._policy.complete(request)
        token_ids, logprobs = list(fork.turn.output[: fork.position]), list(fork.turn.logprobs[: fork.position])

        def continued(**fields: Any) -> Request:
            seed = derive_seed(request.seed, len(token_ids))
            return replace(request, token_ids=(*request.token_ids, *token_ids), seed=seed, **fields)

        other = await self._policy.complete(continued(max_tokens=1, banned_ids=fork.taken))
        token_ids += other.token_ids
        # The sampler reports its share of the tokens that were left. The tree holds the policy's own probability.
        logprobs.append(other.logprobs[0] + math.log(fork.mass))
        if token_ids[-1] not in request.stop_token_ids and len(token_ids) < request.max_tokens:
            rest = await self._policy.complete(continued(max_tokens=request.max_tokens - len(token_ids)))
            token_ids += rest.token_ids
            logprobs += rest.logprobs
        return Completion(token_ids, logprobs, fork.turn.entropy)
