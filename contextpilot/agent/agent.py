"""Runs the model's tool calls on a context. An agent holds no state of an episode, so one serves them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from contextpilot.agent import gating
from contextpilot.agent.arguments import parse_arguments
from contextpilot.agent.brief import with_brief_results
from contextpilot.agent.context import Context
from contextpilot.agent.mistake import Mistake, choices, clip
from contextpilot.agent.overlay import shown_messages
from contextpilot.agent.released import gating as released_gating
from contextpilot.agent.released.results import deletion_result, with_released_results
from contextpilot.agent.results import result_message
from contextpilot.agent.tool import Effect, Outcome, Tool, Workspace
from contextpilot.agent.toolbox import tools_on_offer
from contextpilot.agent.tools.edits import delete_context, delete_message
from contextpilot.agent.wording import load_stubs, load_system_prompt
from contextpilot.messages import Message, ToolCall
from contextpilot.settings import AgentSettings

_WARNED_STREAK = 3
_NOT_RUN = {"notice": "Not run: only the first call of a turn is. Make this call in a turn of its own."}


@dataclass(frozen=True)
class Transition:
    """What one turn did."""

    context: Context
    """The new context: it ends with `turn` and `results`."""
    turn: Message
    results: tuple[Message, ...]
    effect: Effect
    error: bool
    answer: str | None

    @property
    def result_texts(self) -> tuple[str, ...]:
        return tuple(result.content for result in self.results)


class Agent:
    def __init__(self, settings: AgentSettings, tools: Sequence[Tool] = ()) -> None:
        """Load the tools and the wording that the settings name. `tools` are offered beside those."""
        self._tools, self.tool_schemas = tools_on_offer(settings, tools)
        self._keys_last = settings.memory_layout == "last"
        self._system_prompt = load_system_prompt(settings.system_prompt_file, settings.memory_layout)
        self._stubs = load_stubs(settings.stubs_file)
        self.tool_names: tuple[str, ...] = tuple(self._tools)
        self.gated = settings.gating
        self._is_released = settings.style == "released"
        self._gating = released_gating if self._is_released else gating
        if self._is_released:
            self._tools = with_released_results(self._tools, self._stubs)
        elif settings.style == "brief":
            self._tools = with_brief_results(self._tools)

    def start(self, question: str) -> Context:
        return Context((Message("system", self._system_prompt), Message("user", question)))

    def messages(self, context: Context) -> tuple[Message, ...]:
        """What the model is shown. A message's position is its `msg_id`."""
        return shown_messages(context, self._stubs, self._keys_last, self._is_released)

    def offer(self, context: Context) -> tuple[str, ...]:
        """The tools that the next turn may call."""
        return gating.on_offer(context, self._tools, self._gating.usable) if self.gated else self.tool_names

    def gated_schemas(self, context: Context) -> list[dict[str, Any]] | None:
        """The schemas of the tools on offer; without gating, None, which stands for all."""
        if not self.gated:
            return None
        offer = self.offer(context)
        return [schema for name, schema in zip(self.tool_names, self.tool_schemas, strict=True) if name in offer]

    async def act(self, context: Context, turn: Message, workspace: Workspace) -> Transition:
        """Appends the turn, runs its first call, and answers every call."""
        if turn.role != "assistant" or not turn.calls:
            raise ValueError("A turn must be an assistant message with at least one call.")
        call = turn.calls[0]
        streak = context.streak + 1 if call.name == context.last_tool else 1
        context = replace(context.with_messages(turn), last_tool=call.name, streak=streak)
        try:
            outcome, effect = await self._run(context, call, workspace)
        except Mistake as mistake:
            outcome, effect = Outcome(context, {"error": str(mistake)}), Effect.NONE
        if streak >= _WARNED_STREAK:
            warning = f"This is call {streak} in a row to {clip(call.name)}. If it is not helping, try another tool."
            outcome = replace(outcome, result=outcome.result | {"repetition_warning": warning})
        return _answer_calls(turn, outcome, effect)

    def cleanup_order(self, context: Context, count_tokens: Callable[[str], int]) -> list[int]:
        """Lists the results that a forced cleanup may delete: the largest first, but the newest read last."""
        left = [msg_id for msg_id in context.disposable_ids if not context.is_deleted(msg_id)]
        newest_read = max(set(left).intersection(context.read_ids), default=None)
        shown = shown_messages(context, self._stubs, keys_last=False, released=self._is_released)
        sizes = {msg_id: count_tokens(shown[msg_id].content) for msg_id in left}
        return sorted(left, key=lambda msg_id: (msg_id == newest_read, -sizes[msg_id]))

    def due_deletions(self, context: Context) -> list[int]:
        """Lists the messages that the released gating deletes after the last turn, whatever the prompt's size."""
        return [msg_id for msg_id in released_gating.cycle_of(context).due if not context.is_deleted(msg_id)]

    def force_delete(self, context: Context, msg_id: int) -> Transition:
        """Inserts the turn that the agent would have written to delete a message, and its result."""
        turn = Message("assistant", calls=(ToolCall(delete_context.name, {"msg_id": msg_id}),))
        outcome = delete_message(context.with_messages(turn), msg_id)
        if self._is_released:
            outcome = replace(outcome, result=deletion_result(outcome.result, context))
        return _answer_calls(turn, outcome, Effect.EDIT)

    async def _run(self, context: Context, call: ToolCall, workspace: Workspace) -> tuple[Outcome, Effect]:
        offer = self.offer(context)
        if call.name not in self._tools:
            raise Mistake(f"There is no tool '{clip(call.name)}'. {choices(call.name, offer)}")
        if call.name not in offer:
            raise Mistake(f"{call.name} is not on offer in this turn. Choose from: {', '.join(offer)}.")
        tool = self._tools[call.name]
        outcome = await tool.run(context, parse_arguments(tool.name, tool.arguments, call.arguments), workspace)
        if "error" in outcome.result:
            raise Mistake(outcome.result["error"])
        effect = Effect.NONE if outcome.idle else tool.effect
        if (effect is Effect.FINISH) != (outcome.answer is not None):
            raise ValueError(f"The tool {tool.name} must give an answer exactly when its effect is FINISH.")
        after, result_id = outcome.context, len(context.history)
        if effect is Effect.READ:
            after = replace(after, read_ids=(*after.read_ids, result_id))
        if effect is Effect.READ or tool.disposable:
            after = replace(after, disposable_ids=(*after.disposable_ids, result_id))
        if self.gated:
            after = replace(after, progress=self._gating.progress_after(context, self._tools, tool, outcome))
        return replace(outcome, context=after), effect


def _answer_calls(turn: Message, outcome: Outcome, effect: Effect) -> Transition:
    turn_id = len(outcome.context.history) - 1
    replies = [outcome.result, *(_NOT_RUN for _ in turn.calls[1:])]
    results = tuple(result_message(reply, msg_id, turn_id) for msg_id, reply in enumerate(replies, turn_id + 1))
    error = "error" in outcome.result
    return Transition(outcome.context.with_messages(*results), turn, results, effect, error, outcome.answer)
