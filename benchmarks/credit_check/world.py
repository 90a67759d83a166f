"""A task small enough to solve exactly, with a tabular softmax policy that plays it in the agent's turns."""

import random
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from contextpilot.rollout.distinct import Fork
from contextpilot.rollout.episode import OnSampled
from contextpilot.rollout.reward import reward_parts
from contextpilot.rollout.tree import Node, StopReason, Turn
from contextpilot.settings import RewardSettings

Array = NDArray[np.float64]

TURNS, ACTIONS, LOADS, MISSES = 14, 3, 5, 3
STATES = list(product(range(TURNS), range(LOADS), range(MISSES)))
"""The turn, the large results in the context, and the pieces of evidence that were missed."""
_PLACE = {state: place for place, state in enumerate(STATES)}
_PROMPT_TOKENS, _RESULT_TOKENS, _TURN_TOKENS = 2000, 2500, 80
# For each kind of turn: how each of its actions changes the load, and whether it then ends a segment.
_KINDS = {
    "plan": ((0, 0, 0), False),
    "search": ((0, 0, 1), False),
    "read": ((1, 1, 2), True),
    "note": ((0, 0, 0), True),
    "edit": ((0, -1, -2), True),
}
_CYCLE = ("search", "plan", "read", "note", "edit")


@dataclass(frozen=True)
class Outcome:
    chance: float
    turn: Turn
    following: int | None
    """The next state, if the episode goes on."""


class World:
    """A turn's first token is the choice: the place of its logit. The other tokens are certain, and have no gradient.

    Under an even seed the turns that decide the answer are those that change the context's size, as the method
    supposes. Under an odd seed they are any turns.
    """

    def __init__(self, seed: int) -> None:
        draw = np.random.default_rng(seed)
        # Most turns follow the agent's cycle, and the last one answers.
        cycle = [_CYCLE[turn % len(_CYCLE)] for turn in range(TURNS - 1)]
        self._kinds = [kind if draw.random() < 0.75 else str(draw.choice(_CYCLE)) for kind in cycle] + ["plan"]
        places = [turn for turn, kind in enumerate(self._kinds) if seed % 2 or any(_KINDS[kind][0])]
        self._risks = np.zeros((TURNS, ACTIONS))
        for turn in draw.choice(places, size=min(len(places), int(draw.integers(2, 6))), replace=False):
            self._risks[turn] = draw.permutation([0, draw.uniform(0, 0.9), draw.uniform(0.5, 0.9)])
        self._tokens = np.rint(draw.uniform(20, 80, (TURNS, 1)) * draw.uniform(0.7, 1.3, (TURNS, ACTIONS))).astype(int)
        self._distraction = draw.uniform(0, 0.1)

        # A warm start: habits of varying strength, and a lean towards safe choices and a small context.
        habits = draw.normal(size=(TURNS, ACTIONS)) * draw.uniform(0.3, 2, (TURNS, 1)) - 1.5 * self._risks
        self.logits: Array = np.array(
            [habits[turn] - 0.4 * load * np.array(_KINDS[self._kinds[turn]][0]) for turn, load, _ in STATES]
        ) + draw.normal(scale=0.3, size=(len(STATES), ACTIONS))

    @cached_property
    def policy(self) -> Array:
        weights = np.exp(self.logits)
        return weights / weights.sum(axis=1, keepdims=True)

    @cached_property
    def outcomes(self) -> list[list[list[Outcome]]]:
        """By state and action."""
        return [[self._outcomes(state, action) for action in range(ACTIONS)] for state in range(len(STATES))]

    @cached_property
    def action_values(self) -> Array:
        values = np.zeros_like(self.logits)
        for state, action in product(reversed(range(len(STATES))), range(ACTIONS)):
            for outcome in self.outcomes[state][action]:
                after = outcome.following
                worth = outcome.turn.reward if after is None else self.policy[after] @ values[after]
                values[state, action] += outcome.chance * (worth or 0.0)
        return values

    @cached_property
    def state_values(self) -> Array:
        return (self.policy * self.action_values).sum(axis=1)

    @cached_property
    def gradient(self) -> Array:
        """Of the expected reward, by the logits."""
        visits = np.zeros(len(STATES))
        visits[0] = 1
        for state, action in product(range(len(STATES)), range(ACTIONS)):
            for outcome in self.outcomes[state][action]:
                if outcome.following is not None:
                    visits[outcome.following] += visits[state] * self.policy[state, action] * outcome.chance
        return visits[:, None] * self.policy * (self.action_values - self.state_values[:, None])

    def play(self, state: int | None, chance: random.Random) -> list[Turn]:
        """From `state` to the end. Episodes start in state 0."""
        turns = []
        while state is not None:
            outcomes, cumulative = self._lotteries[state]
            (outcome,) = chance.choices(outcomes, cum_weights=cumulative)
            turns.append(outcome.turn)
            state = outcome.following
        return turns

    async def play_forked(self, state: int | None, fork: Fork | None, seed: int, on_sampled: OnSampled) -> list[Turn]:
        """As `play`, for distinct rollouts. The first turn takes none of the actions that its fork rules out."""
        chance, turns = random.Random(seed), list[Turn]()
        while state is not None:
            outcomes, cumulative = self._lotteries[state]
            (outcome,) = chance.choices(outcomes, cum_weights=cumulative)
            if turns or not (fork and outcome.turn.output[0] in fork.taken):
                on_sampled(state, outcome.turn, len(turns))
                turns.append(outcome.turn)
                state = outcome.following
        return turns

    @cached_property
    def _lotteries(self) -> list[tuple[list[Outcome], list[float]]]:
        lotteries = []
        for shares, by_action in zip(self.policy, self.outcomes, strict=True):
            chances = [share * each.chance for share, some in zip(shares, by_action, strict=True) for each in some]
            lotteries.append(([each for some in by_action for each in some], np.cumsum(chances).tolist()))
        return lotteries

    def _outcomes(self, state: int, action: int) -> list[Outcome]:
        turn, load, misses = STATES[state]
        loaded, shares = max(0, load + _KINDS[self._kinds[turn]][0][action]), self.policy[state]
        taken = Turn(
            starts_segment=turn == 0 or _KINDS[self._kinds[turn - 1]][1],
            output=(state * ACTIONS + action,) + (0,) * (self._tokens[turn, action] - 1),
            logprobs=(float(np.log(shares[action])),) + (0.0,) * (self._tokens[turn, action] - 1),
            entropy=-shares @ np.log(shares) / np.log(ACTIONS),
            tokens_before=_PROMPT_TOKENS + _RESULT_TOKENS * load + _TURN_TOKENS * turn,
            tokens_after=_PROMPT_TOKENS + _RESULT_TOKENS * loaded + _TURN_TOKENS * (turn + 1),
        )
        if loaded >= LOADS:
            return [_ending(1, taken, "token_limit", correct=False)]
        risk = self._risks[turn, action]
        missed = ((1 - risk, misses), (risk, min(misses + 1, MISSES - 1)))
        if turn < TURNS - 1:
            return [Outcome(chance, taken, _PLACE[turn + 1, loaded, count]) for chance, count in missed if chance]
        right = sum(chance * (0.95, 0.3, 0.05)[count] for chance, count in missed) * (1 - self._distraction * loaded)
        return [_ending(right, taken, "finished", correct=True), _ending(1 - right, taken, "finished", correct=False)]


def state_of(node: Node) -> int:
    return node.output[0] // ACTIONS


def evidence_share(node: Node) -> float:
    """The share of the evidence that has not been missed before this turn."""
    _, _, misses = STATES[state_of(node)]
    return 1 - misses / (MISSES - 1)


def _ending(chance: float, turn: Turn, reason: StopReason, *, correct: bool) -> Outcome:
    last = turn.model_copy(update={"stop_reason": reason, "correct": correct})
    reward = sum(reward_parts([last], float(correct), RewardSettings()).values())
    return Outcome(chance, last.model_copy(update={"reward": reward}), None)
