"""One episode: sample a turn, run its call, clean up, and again until something ends it."""

from dataclasses import dataclass

from contextpilot.agent.tool import Effect, Workspace
from contextpilot.documents.document import Document
from contextpilot.errors import ServiceError
from contextpilot.policy.policy import Policy, Request
from contextpilot.rollout.cleanup import clean_up
from contextpilot.rollout.reward import episode_reward
from contextpilot.rollout.seeds import derive_seed
from contextpilot.rollout.services import Services
from contextpilot.rollout.state import Prompter, State
from contextpilot.rollout.tree import Failure, StopReason, Turn
from contextpilot.tasks.task import Task


@dataclass(frozen=True)
class Rollout:
    turns: list[Turn]
    states: dict[int, State]
    """The state just before each sampled turn, by its place in `turns`."""


@dataclass(frozen=True)
class EpisodeRunner:
    """Runs episodes of one task."""

    task: Task
    document: Document
    prompter: Prompter
    policy: Policy
    services: Services
    train_on_cleanup: bool

    async def run(self, state: State, seed: int) -> Rollout:
        turns: list[Turn] = []
        states: dict[int, State] = {}
        while not (stop_reason := self._limit_reached(state)):
            states[len(turns)] = state
            turn, state = await self._take_turn(state, seed)
            turns.append(turn)
            if stop_reason := turn.stop_reason:
                break
            if state.turns < self.prompter.limits.turns:
                state, inserted = clean_up(self.prompter, state, train=self.train_on_cleanup)
                turns += inserted
        if not turns:
            raise ValueError(f"The question of {self.task.origin} does not fit the limits")
        turns[-1] = await self._scored(turns[-1], stop_reason, state)
        return Rollout(turns, states)

    def _limit_reached(self, state: State) -> StopReason | None:
        limits = self.prompter.limits
        if state.turns >= limits.turns:
            return "turn_limit"
        return None if limits.fits(len(state.prompt)) else "token_limit"

    async def _take_turn(self, state: State, seed: int) -> tuple[Turn, State]:
        turn = Turn()  # What stands for the turn if the policy gives none.
        try:
            turn = await self._sample(state, seed)
            return await self._act(turn, state)
        except ServiceError as error:
            return _unscored(turn, "service_failure", error), state

    async def _sample(self, state: State, seed: int) -> Turn:
        agent, renderer, limits = self.prompter.agent, self.prompter.renderer, self.prompter.limits
        completion = await self.policy.complete(
            Request(
                token_ids=state.prompt,
                messages=agent.messages(state.context),
                max_tokens=min(limits.turn_tokens, limits.context_tokens - len(state.prompt)),
                stop_token_ids=renderer.stop_ids,
                seed=derive_seed(seed, state.turns),
                session=str(seed),
            )
        )
        parsed = renderer.parse(completion.token_ids)
        return state.record(completion.token_ids).model_copy(
            update={
                "logprobs": tuple(completion.logprobs),
                "entropy": completion.entropy,
                "message": parsed.message,
                "malformed_calls": parsed.malformed_calls,
            }
        )

    async def _act(self, turn: Turn, state: State) -> tuple[Turn, State]:
        if not turn.message.calls:
            return turn.model_copy(update={"stop_reason": "no_call"}), state
        limits = self.prompter.limits
        workspace = Workspace(
            document=self.document,
            compressor=self.services.compressor,
            embedder=self.services.embedder,
            turns_used=state.turns + 1,
            turns_left=limits.turns - state.turns - 1,
            tokens_left=max(0, limits.cleanup_tokens - len(state.prompt) - len(turn.output)),
        )
        step = await self.prompter.agent.act(state.context, turn.message, workspace)
        update = {"results": tuple(result.content for result in step.results), "tool_error": step.error}
        if step.effect is Effect.FINISH:
            return turn.model_copy(update=update | {"stop_reason": "finished", "answer": step.answer}), state
        state = self.prompter.advance(state, turn.output, step)
        return turn.model_copy(update=update | {"tokens_after": len(state.prompt)}), state

    async def _scored(self, last: Turn, stop_reason: StopReason, state: State) -> Turn:
        if last.failure:
            return last
        try:
            correct = last.answer is not None and await self.services.grader.is_correct(self.task, last.answer)
        except ServiceError as error:
            return _unscored(last, stop_reason, error)
        reward = episode_reward(correct=correct, stop_reason=stop_reason, tool_error=state.tool_error)
        return last.model_copy(update={"stop_reason": stop_reason, "correct": correct, "reward": reward})


def _unscored(last: Turn, stop_reason: StopReason, error: ServiceError) -> Turn:
    failure = Failure(service=error.service, problem=error.problem)
    return last.model_copy(update={"stop_reason": stop_reason, "failure": failure})
