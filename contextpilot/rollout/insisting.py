"""The episode of `ask`, which presses for an answer. Training and evaluation take what the model does."""

from dataclasses import replace

from contextpilot.agent.context import Progress, Stage
from contextpilot.rollout.episode import EpisodeRunner, derive_seed
from contextpilot.rollout.state import State
from contextpilot.rollout.tree import Turn

_RETRIES = 2


class InsistingRunner(EpisodeRunner):
    """Samples again after a turn with no valid call, and makes the last turn before a limit an answer."""

    async def _next_turn(self, state: State, seed: int) -> tuple[Turn, State]:
        limits = self.prompter.limits
        tokens_for_another = limits.tokens_to_generate(state.generated + limits.turn_tokens)
        if state.turns + 1 >= limits.turns or (state.turns > 0 and not tokens_for_another):
            return await self._answer(state, seed)
        turn, after = await self._until_a_call(state, seed, require_answer=False)
        if turn.stop_reason or self._can_go_on(after):
            return turn, after
        # No cleanup makes room for this turn's result, so an answer takes the turn's place.
        return await self._answer(state, seed)

    def _can_go_on(self, state: State) -> bool:
        fits = self.prompter.limits.fits
        return fits(len(state.prompt)) or fits(len(self.prompter.clean_up(state, train=False)[1].prompt))

    async def _answer(self, state: State, seed: int) -> tuple[Turn, State]:
        if self.prompter.agent.gated:  # Only its last stage offers `finish`.
            state = self.prompter.rendered(state, replace(state.context, progress=Progress(Stage.CHOOSE)))
        return await self._until_a_call(state, seed, require_answer=True)

    async def _until_a_call(self, state: State, seed: int, *, require_answer: bool) -> tuple[Turn, State]:
        request = self._request(state, seed)
        request = replace(request, require_call=request.require_call or require_answer, require_answer=require_answer)
        turn, after = await self._take_turn(state, request)
        for attempt in range(_RETRIES):
            if turn.stop_reason != "no_call":
                break
            request = replace(request, seed=derive_seed(request.seed, attempt), require_call=True)
            turn, after = await self._take_turn(state, request)
        return turn, after
