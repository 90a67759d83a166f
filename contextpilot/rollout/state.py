"""The state of an episode between two turns, and how a sampled turn or a forced cleanup changes its prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from contextpilot.agent.agent import Agent, Transition
from contextpilot.agent.context import Context
from contextpilot.agent.tool import Effect
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.delta import find_delta
from contextpilot.rollout.tree import Turn
from contextpilot.settings import Limits

_ENDS_SEGMENT = (Effect.EDIT, Effect.MEMORY, Effect.READ)


@dataclass(frozen=True)
class State:
    """All that the next turn depends on. It is frozen, so a branch needs no copy."""

    context: Context
    prompt: tuple[int, ...]
    segment_start: int
    """The length of the current segment's first prompt."""
    earlier: tuple[int, ...] = ()
    """The last turn's prompt and output."""
    turns: int = 0
    generated: int = 0
    """Tokens sampled since the question, so a branch's count includes its parent's turns."""
    history: tuple[Turn, ...] = ()
    """The turns so far, which a branch's reward counts too."""
    session: str = ""

    def record(self, output: Sequence[int]) -> Turn:
        """Returns a turn with only its token fields: this state's prompt, and `output`."""
        return Turn(
            prompt=find_delta(self.earlier, self.prompt),
            starts_segment=self.segment_start == len(self.prompt),
            output=tuple(output),
            tokens_before=len(self.prompt),
        )


@dataclass(frozen=True)
class Prompter:
    """Builds the prompt of each turn, and decides where a segment ends."""

    agent: Agent
    renderer: Renderer
    limits: Limits

    def start(self, question: str) -> State:
        context = self.agent.start(question)
        return self.rendered(State(context, (), 0), context)

    def rendered(self, state: State, context: Context) -> State:
        """Begins a segment: the prompt is rendered afresh from `context`, with its edits applied."""
        prompt = tuple(self.renderer.render(self.agent.messages(context), self.agent.gated_schemas(context)))
        return replace(state, context=context, prompt=prompt, segment_start=len(prompt))

    def advance(self, state: State, output: Sequence[int], transition: Transition) -> State:
        """Returns the state after a sampled turn. Its ids are appended as they came, unless the segment ends."""
        context = transition.context
        state = replace(
            state,
            earlier=state.prompt + tuple(output),
            turns=state.turns + 1,
            generated=state.generated + len(output),
        )
        if transition.effect in _ENDS_SEGMENT or self.agent.offer(context) != self.agent.offer(state.context):
            return self.rendered(state, context)
        prompt = state.earlier + tuple(self.renderer.join(output, transition.results, transition.turn.calls))
        longest_row = min(state.segment_start + self.limits.segment_tokens, self.limits.context_tokens)
        if len(prompt) + self.limits.turn_tokens > longest_row:
            return self.rendered(state, context)
        return replace(state, context=context, prompt=prompt)

    def clean_up(self, state: State, *, train: bool) -> tuple[list[Turn], State]:
        """Forced cleanup: inserts the deletions that are due, then more until the prompt is within `cleanup_tokens`."""
        turns: list[Turn] = []
        for msg_id in self.agent.due_deletions(state.context):
            deletion = self.agent.force_delete(state.context, msg_id)
            turn, state = self.inserted_turn(state, self.rendered(state, deletion.context), deletion, train=train)
            turns.append(turn)
        if len(state.prompt) <= self.limits.cleanup_tokens:
            return turns, state
        for msg_id in self.agent.cleanup_order(state.context, self.renderer.codec.count):
            deletion = self.agent.force_delete(state.context, msg_id)
            cleaned = self.rendered(state, deletion.context)
            if len(cleaned.prompt) >= len(state.prompt):  # A deletion's turn may outweigh what it frees.
                continue
            turn, state = self.inserted_turn(state, cleaned, deletion, train=train)
            turns.append(turn)
            if len(state.prompt) <= self.limits.cleanup_tokens:
                break
        return turns, state

    def inserted_turn(self, before: State, after: State, deletion: Transition, *, train: bool) -> tuple[Turn, State]:
        """Records a forced deletion. With `train` it has tokens like a sampled turn, if they fit the window."""
        turn = Turn(tokens_before=len(before.prompt))
        if train:
            output = self.renderer.encode_turn(deletion.turn)
            if len(before.prompt) + len(output) <= self.limits.context_tokens:
                turn = before.record(output)
                after = replace(after, earlier=(*before.prompt, *output))
        fields = {"message": deletion.turn, "results": deletion.result_texts, "tokens_after": len(after.prompt)}
        return turn.model_copy(update={"inserted": True, **fields}), after
