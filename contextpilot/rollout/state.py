"""Where an episode stands between two turns, and how a turn moves it on."""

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
    """Frozen, so a branch is only another reference to it."""

    context: Context
    prompt: tuple[int, ...]
    segment_start: int
    """The length of the current segment's first prompt."""
    earlier: tuple[int, ...] = ()
    """The last turn's prompt and output."""
    turns: int = 0
    generated: int = 0
    """Tokens sampled since the question, so a branch's count includes its parent's turns."""
    tool_error: bool = False
    session: str = ""

    def record(self, output: Sequence[int]) -> Turn:
        """The token fields of a turn that is taken from here."""
        return Turn(
            prompt=find_delta(self.earlier, self.prompt),
            starts_segment=self.segment_start == len(self.prompt),
            output=tuple(output),
            tokens_before=len(self.prompt),
        )


@dataclass(frozen=True)
class Prompter:
    agent: Agent
    renderer: Renderer
    limits: Limits

    def start(self, question: str) -> State:
        context = self.agent.start(question)
        return self.rendered(State(context, (), 0), context)

    def rendered(self, state: State, context: Context) -> State:
        """Begin a segment: the prompt is the history with its overlay, through the chat template."""
        prompt = tuple(self.render(context))
        return replace(state, context=context, prompt=prompt, segment_start=len(prompt))

    def shortened(self, state: State, context: Context) -> State | None:
        """As `rendered`, but None unless the prompt gets shorter."""
        shorter = self.rendered(state, context)
        return shorter if len(shorter.prompt) < len(state.prompt) else None

    def advance(self, state: State, output: Sequence[int], step: Transition) -> State:
        """Append the sampled ids as they came, unless the step, a new offer or the row's size ends the segment."""
        earlier = state.prompt + tuple(output)
        state = replace(
            state,
            earlier=earlier,
            turns=state.turns + 1,
            generated=state.generated + len(output),
            tool_error=state.tool_error or step.error,
        )
        if step.effect not in _ENDS_SEGMENT and self.agent.offer(step.context) == self.agent.offer(state.context):
            prompt = earlier + tuple(self.joined(output, step))
            longest_row = min(state.segment_start + self.limits.segment_tokens, self.limits.context_tokens)
            if len(prompt) + self.limits.turn_tokens <= longest_row:
                return replace(state, context=step.context, prompt=prompt)
        return self.rendered(state, step.context)

    def render(self, context: Context) -> Sequence[int]:
        return self.renderer.render(self.agent.messages(context), self.agent.gated_schemas(context))

    def joined(self, output: Sequence[int], step: Transition) -> Sequence[int]:
        """What follows the sampled ids within a segment."""
        return self.renderer.join(output, step.results)
