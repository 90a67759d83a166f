"""The episode of the paper's evaluation, for the style `released` under gating. It forgives slips and ends in time."""

from dataclasses import replace

from contextpilot.agent.released.gating import cycle_of
from contextpilot.grading.grader import is_open
from contextpilot.messages import Message
from contextpilot.policy.policy import FINISH
from contextpilot.rollout.episode import derive_seed
from contextpilot.rollout.insisting import InsistingRunner
from contextpilot.rollout.state import State
from contextpilot.rollout.tree import Turn

_TRIES = 3
_MOST_SEARCHES = 15
# The paper's two benchmarks with options get the first, and its two with open answers the second.
_TURNS_FOR_A_CHOICE, _TURNS_FOR_AN_OPEN_ANSWER = 50, 60
_REMINDER = Message("user", "That turn had no valid call. Call one of the tools on offer.")


class HarnessRunner(InsistingRunner):
    async def _next_turn(self, state: State, seed: int) -> tuple[Turn, State]:
        most_turns = _TURNS_FOR_AN_OPEN_ANSWER if is_open(self.task) else _TURNS_FOR_A_CHOICE
        is_late = state.turns >= most_turns or cycle_of(state.context).searches >= _MOST_SEARCHES
        if is_late and FINISH in self.prompter.agent.offer(state.context):
            return await self._answer(state, seed)
        return await super()._next_turn(state, seed)

    async def _until_a_call(self, state: State, seed: int, *, require_answer: bool) -> tuple[Turn, State]:
        """Tries a turn up to three times. A slip is shown in the next try alone, and stays out of the history."""
        offer = (FINISH,) if require_answer else self.prompter.agent.offer(state.context)
        shown = state
        for attempt in range(_TRIES):
            request = replace(
                self._request(shown, derive_seed(seed, attempt)),
                require_answer=require_answer,
                named_tool=offer[0] if len(offer) == 1 else None,
            )
            turn, after = await self._take_turn(replace(shown, context=state.context), request)
            if not (turn.tool_error or turn.stop_reason == "no_call"):
                return turn, after if shown is state else self.prompter.rendered(after, after.context)
            slip = after.context if turn.tool_error else state.context.with_messages(turn.message, _REMINDER)
            shown = self.prompter.rendered(state, slip)
            if not self.prompter.limits.fits(len(shown.prompt)):
                shown = state
        return turn.model_copy(update={"stop_reason": "no_call"}), state
