"""Gating: the tools that may come next, as a pure function of the context."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from contextpilot.agent.context import Context, Progress, Stage
from contextpilot.agent.tool import Effect, Outcome, Tool
from contextpilot.agent.tools import BUILT_IN

EMPTY_SEARCHES = 6
SEARCH = "searchEngine"
_READS = ("readChunk", "readMultiChunks")
STAGE_TOOLS = {
    Stage.ANALYZE: ("analyzeText",),
    Stage.FIRST_PLAN: ("plan",),
    Stage.INDEX: ("buildIndex",),
    Stage.SEARCH: (SEARCH,),
    Stage.PLAN: ("plan",),
    Stage.READ: _READS,
    Stage.WRITE: ("note", "updateNote", "memorize", "updateMemory"),
    Stage.CLEAN: ("deleteContext", "truncateContext", "summarizeContext", "compressContext"),
    Stage.RECALL: ("readNote", "loadMemory"),
    Stage.CHOOSE: (SEARCH, *_READS, "finish"),
}
_BUILT_IN = {tool.name for tool in BUILT_IN}

Usable = Callable[[Stage, Context, Mapping[str, Tool]], set[str]]
"""The `usable` of this gating or of the released one."""


def current_stage(context: Context, tools: Mapping[str, Tool], usable_in: Usable) -> Stage:
    """The first stage from here on that has a usable tool. The last has `finish`, which every agent has."""
    return next(stage for stage in Stage if stage >= context.progress.stage and usable_in(stage, context, tools))


def on_offer(context: Context, tools: Mapping[str, Tool], usable_in: Usable) -> tuple[str, ...]:
    """Names the stage's usable tools and the custom ones. A custom tool that finishes waits for `finish`'s stage."""
    stage = current_stage(context, tools, usable_in)
    custom = tools.keys() - _BUILT_IN
    if stage is not Stage.CHOOSE:
        custom = {name for name in custom if tools[name].effect is not Effect.FINISH}
    offered = usable_in(stage, context, tools) | custom
    return tuple(name for name in tools if name in offered)


def progress_after(context: Context, tools: Mapping[str, Tool], tool: Tool, outcome: Outcome) -> Progress:
    """Returns the progress after a call that succeeded. `context` ends with the calling turn."""
    stage = current_stage(context, tools, usable)
    progress = Progress(empty_searches=context.progress.empty_searches) if stage is Stage.CHOOSE else context.progress
    turn_id, result_id = len(context.history) - 1, len(context.history)
    effect = Effect.NONE if outcome.idle else tool.effect
    if tool.name == SEARCH and not outcome.result["retrieved_chunks"]:
        empty = progress.empty_searches + 1
        return replace(progress, stage=Stage.SEARCH if empty < EMPTY_SEARCHES else Stage.CHOOSE, empty_searches=empty)
    if tool.name == SEARCH:
        return Progress(Stage.PLAN, (*progress.to_clean, result_id))
    if effect is Effect.READ and stage in (Stage.READ, Stage.CHOOSE):
        return Progress(Stage.WRITE, (*progress.to_clean, result_id))
    if effect is Effect.MEMORY and stage is Stage.WRITE:
        return Progress(Stage.CLEAN, (*progress.to_clean, turn_id))
    if effect is Effect.EDIT and stage is Stage.CLEAN:
        return replace(progress, stage=stage, edits=progress.edits + 1)
    if tool.name in STAGE_TOOLS[stage] and not outcome.idle and stage is not Stage.CHOOSE:
        return replace(progress, stage=Stage(stage + 1))
    return replace(progress, stage=stage)


def usable(stage: Stage, context: Context, tools: Mapping[str, Tool]) -> set[str]:
    """The stage's tools that the agent has, less those that no arguments could make succeed."""
    names = tools.keys() & STAGE_TOOLS[stage]
    if stage is Stage.CLEAN and _is_clean(context):
        return set()
    if not context.notes:
        names -= {"readNote", "updateNote"}
    if not context.memories:
        names -= {"loadMemory", "updateMemory"}
    return names


def _is_clean(context: Context) -> bool:
    """Whether this cycle's messages are edited, even by force, or the agent has made as many edits elsewhere."""
    progress = context.progress
    return progress.edits >= len(progress.to_clean) or all(msg_id in context.edits for msg_id in progress.to_clean)
