"""One episode: sample a turn, run its call, clean up, and again until something ends it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from contextpilot.agent.tool import Effect, Workspace
from contextpilot.documents.document import Document
from contextpilot.errors import RefusedError, ServiceError
from contextpilot.grading.grader import Grader
from contextpilot.policy.policy import Policy, Request
from contextpilot.rollout.cleanup import clean_up
from contextpilot.rollout.reward import episode_reward
from contextpilot.rollout.seeds import derive_seed
from contextpilot.rollout.services import Services
from contextpilot.rollout.state import Prompter, State
from contextpilot.rollout.tree import Failure, StopReason, Turn
from contextpilot.tasks.task import Task

OnTurn = Callable[[Turn], object]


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
    on_turn: OnTurn | None = None
    """Called as each turn ends, so before the last one is graded."""

    async def run(self, state: State, seed: int) -> Rollout:
        state = replace(state, session=f"{state.session}/{seed}" if state.session else str(seed))
        turns: list[Turn] = []
        states: dict[int, State] = {}
        while not (stop_reason := self._limit_reached(state)):
            states[len(turns)] = state
            turn, state = await self._take_turn(state, seed)
            self._add(turns, turn)
            if stop_reason := turn.stop_reason:
                break
            if not self._allowance_spent(state):
                state, inserted = clean_up(self.prompter, state, train=self.train_on_cleanup)
                self._add(turns, *inserted)
        if not turns:
            raise ValueError(f"The question of {self.task.origin} does not fit the limits")
        turns[-1] = await scored(turns[-1], stop_reason, self.task, self.services.grader, tool_error=state.tool_error)
        return Rollout(turns, states)

    def _add(self, turns: list[Turn], *ended: Turn) -> None:
        for turn in ended:
            turns.append(turn)
            if self.on_turn:
                self.on_turn(turn)

    def _limit_reached(self, state: State) -> StopReason | None:
        if not self.prompter.limits.fits(len(state.prompt)):
            return self._allowance_spent(state) or "token_limit"
        return self._allowance_spent(state)

    def _allowance_spent(self, state: State) -> StopReason | None:
        """The limit that the episode has reached, of those that no cleanup can lift."""
        limits = self.prompter.limits
        if state.turns >= limits.turns:
            return "turn_limit"
        return None if limits.tokens_to_generate(state.generated) else "token_limit"

    async def _take_turn(self, state: State, seed: int) -> tuple[Turn, State]:
        turn = Turn()  # What stands for the turn if the policy gives none.
        try:
            turn = await self._sample(state, seed)
            return await self._act(turn, state)
        except ServiceError as error:
            return unscored(turn, "service_failure", error), state

    async def _sample(self, state: State, seed: int) -> Turn:
        agent, renderer, limits = self.prompter.agent, self.prompter.renderer, self.prompter.limits
        completion = await self.policy.complete(
            Request(
                token_ids=state.prompt,
                messages=agent.messages(state.context),
                max_tokens=min(limits.tokens_to_generate(state.generated), limits.context_tokens - len(state.prompt)),
                stop_token_ids=renderer.stop_ids,
                seed=derive_seed(seed, state.turns),
                session=state.session,
                tools=agent.gated_schemas(state.context),
                require_call=agent.gated,
            )
        )
        parsed = completion.parsed or renderer.parse(completion.token_ids)
        return state.record(completion.token_ids).model_copy(
            update={
                "logprobs": tuple(completion.logprobs),
                "entropy": completion.entropy,
                "offer": agent.offer(state.context) if agent.gated else (),
                "message": parsed.message,
                "malformed_calls": parsed.malformed_calls,
            }
        )

    async def _act(self, turn: Turn, state: State) -> tuple[Turn, State]:
        limits = self.prompter.limits
        if not turn.message.calls:
            cut_short = not limits.tokens_to_generate(state.generated + len(turn.output))
            return turn.model_copy(update={"stop_reason": "token_limit" if cut_short else "no_call"}), state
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


async def scored(last: Turn, stop_reason: StopReason, task: Task, grader: Grader, *, tool_error: bool = False) -> Turn:
    """An episode's last turn, with its outcome."""
    if last.failure:
        return last
    if not task.answer:
        return last.model_copy(update={"stop_reason": stop_reason})
    try:
        correct = last.answer is not None and await grader.is_correct(task, last.answer)
    except ServiceError as error:
        return unscored(last, stop_reason, error)
    reward = episode_reward(correct=correct, stop_reason=stop_reason, tool_error=tool_error)
    return last.model_copy(update={"stop_reason": stop_reason, "correct": correct, "reward": reward})


def unscored(last: Turn, stop_reason: StopReason, error: ServiceError) -> Turn:
    failure = Failure(service=error.service, problem=error.problem, refused=isinstance(error, RefusedError))
    return last.model_copy(update={"stop_reason": stop_reason, "failure": failure})
