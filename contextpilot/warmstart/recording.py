"""An agent that answers calls from a trial's recorded results, with no document and no services."""

from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from contextpilot.agent.agent import Agent, Transition
from contextpilot.agent.context import Context
from contextpilot.agent.mistake import Mistake, clip
from contextpilot.agent.results import result_of
from contextpilot.agent.tool import Effect, Outcome, Workspace
from contextpilot.documents.compression import ExtractiveCompressor
from contextpilot.messages import Message, ToolCall
from contextpilot.rollout.tree import Turn
from contextpilot.settings import AgentSettings

# These shape later prompts, so they run again. Any other tool only has its result, which is on record.
_RUN_AGAIN = (Effect.EDIT, Effect.MEMORY)


class Unfit(Exception):
    """Why a trial is left out, worded to follow "left out for"."""


class _Absent:
    """Stands in for what a trial does not record. Any use of it leaves the trial out."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __getattr__(self, _: str) -> NoReturn:
        raise Unfit(self._reason)


@dataclass(frozen=True)
class _Recording(Workspace):
    result: dict[str, Any] = field(default_factory=dict)
    answer: str | None = None
    idle: bool = False


class RecordedAgent(Agent):
    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._tools = {
            name: tool if tool.effect in _RUN_AGAIN else replace(tool, run=_as_recorded)
            for name, tool in self._tools.items()
        }

    async def repeat(self, context: Context, turn: Turn, *, same_segment_next: bool, extractive: bool) -> Transition:
        """Replays one recorded turn. `extractive` says that the trial's compressor gives the same text again."""
        call = turn.message.calls[0]
        if turn.inserted:
            return self.force_delete(context, call.arguments["msg_id"])
        if call.name not in self._tools:
            raise Unfit(f"a call to {clip(call.name)!r}, which is not among the student's tools")
        if call.name not in self.offer(context) and not turn.tool_error:
            raise Unfit("a call out of the order of the student's gating")
        transition = await self.act(context, turn.message, self._recording(turn, same_segment_next, extractive))
        if transition.result_texts != turn.results:
            raise Unfit(f"a call to {call.name} that gives the student another result")
        return transition

    def _recording(self, turn: Turn, same_segment_next: bool, extractive: bool) -> _Recording:
        name, result = turn.message.calls[0].name, result_of(Message("tool", turn.results[0]))
        result.pop("repetition_warning", None)
        # A read that had its effect ends the segment, and a tool that finishes has an answer.
        effect = self._tools[name].effect
        idle = (effect is Effect.READ and same_segment_next) or (effect is Effect.FINISH and turn.answer is None)
        document: Any = _Absent(f"a call to {name}, which needs the document to change the context")
        service: Any = _Absent("a compression by a model, whose text is not on record")
        compressor = ExtractiveCompressor() if extractive else service
        return _Recording(document, compressor, 0, 0, 0, result=result, answer=turn.answer, idle=idle)

    async def _run(self, context: Context, call: ToolCall, workspace: Any) -> tuple[Outcome, Effect]:
        if "error" in workspace.result:
            raise Mistake(workspace.result["error"])
        return await super()._run(context, call, workspace)


async def _as_recorded(context: Context, _: Any, workspace: Any) -> Outcome:
    return Outcome(context, workspace.result, workspace.answer, workspace.idle)
