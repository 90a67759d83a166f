"""The order of the paper's evaluation, in which the harness cleans up and the model does not.

A cycle is: search, plan, read two chunks, write, read that back. Then comes the choice: search, read or finish.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from contextpilot.agent.context import Context, Progress, Stage
from contextpilot.agent.gating import EMPTY_SEARCHES, SEARCH, STAGE_TOOLS, current_stage
from contextpilot.agent.tool import Effect, Outcome, Tool

_CHUNKS_BEFORE_A_NOTE = 2
_READS_A_CYCLE = 2
_KEPT_SEARCHES = 1
_KEPT_PLANS = 2


@dataclass(frozen=True)
class Cycle(Progress):
    """Here `to_clean` holds this cycle's read results."""

    searches: int = 0
    hits: int = 0
    """Those of the last search that had any."""
    chunk_ids: frozenset[int] = frozenset()
    """The chunks that this cycle has read."""
    search_ids: tuple[int, ...] = ()
    plan_ids: tuple[int, ...] = ()
    """The search results and planning turns that the harness has yet to delete."""
    reader: str = ""
    """The tool that reads the store which was written last."""
    due: tuple[int, ...] = ()
    """What the harness deletes before the next turn."""


def cycle_of(context: Context) -> Cycle:
    progress = context.progress
    return progress if isinstance(progress, Cycle) else Cycle(progress.stage)


def progress_after(context: Context, tools: Mapping[str, Tool], tool: Tool, outcome: Outcome) -> Progress:
    """Returns the progress after a call that succeeded. `context` ends with the calling turn."""
    stage = current_stage(context, tools, usable)
    cycle = replace(cycle_of(context), stage=stage, due=())
    turn_id, result_id = len(context.history) - 1, len(context.history)
    if outcome.idle or tool.name not in usable(stage, context, tools):
        return cycle
    if tool.name == SEARCH:
        return _after_search(cycle, len(outcome.result["retrieved_chunks"]), result_id)
    if tool.effect is Effect.READ:
        chunks = outcome.result.get("retrieved_chunk") or outcome.result["retrieved_chunks"]
        return _after_read(cycle, {chunk["chunk_id"] for chunk in chunks}, result_id)
    if tool.effect is Effect.MEMORY:
        return _after_write(cycle, tool.name, turn_id)
    if tool.effect is Effect.EDIT:
        edits = cycle.edits + 1
        if edits >= len(cycle.to_clean) or all(msg_id in outcome.context.edits for msg_id in cycle.to_clean):
            return _next_cycle(cycle, Stage.SEARCH)
        return replace(cycle, edits=edits)
    if tool.name == "plan":
        cycle = replace(cycle, plan_ids=(*cycle.plan_ids, turn_id))
    return cycle if stage is Stage.CHOOSE else replace(cycle, stage=Stage(stage + 1))


def _after_search(cycle: Cycle, hits: int, result_id: int) -> Cycle:
    cycle = replace(cycle, searches=cycle.searches + 1)
    if hits:
        return replace(cycle, stage=Stage.PLAN, hits=hits, empty_searches=0, search_ids=(*cycle.search_ids, result_id))
    empty = cycle.empty_searches + 1
    return replace(cycle, stage=Stage.CHOOSE if empty >= EMPTY_SEARCHES else cycle.stage, empty_searches=empty)


def _after_read(cycle: Cycle, chunk_ids: set[int], result_id: int) -> Cycle:
    cycle = replace(cycle, chunk_ids=cycle.chunk_ids | chunk_ids, to_clean=(*cycle.to_clean, result_id))
    if len(cycle.chunk_ids) >= min(_CHUNKS_BEFORE_A_NOTE, cycle.hits):
        return replace(cycle, stage=Stage.WRITE)
    # A model that reads one chunk twice has nothing more to note, and clears it itself.
    return replace(cycle, stage=Stage.READ if len(cycle.to_clean) < _READS_A_CYCLE else Stage.CLEAN)


def _after_write(cycle: Cycle, tool_name: str, turn_id: int) -> Cycle:
    old_searches, old_plans = cycle.search_ids[:-_KEPT_SEARCHES], cycle.plan_ids[:-_KEPT_PLANS]
    return replace(
        _next_cycle(cycle, Stage.RECALL),
        search_ids=cycle.search_ids[-_KEPT_SEARCHES:],
        plan_ids=cycle.plan_ids[-_KEPT_PLANS:],
        reader="readNote" if tool_name in ("note", "updateNote") else "loadMemory",
        due=(*old_searches, *old_plans, *cycle.to_clean, turn_id),
    )


def _next_cycle(cycle: Cycle, stage: Stage) -> Cycle:
    return replace(cycle, stage=stage, chunk_ids=frozenset(), to_clean=(), edits=0)


def usable(stage: Stage, context: Context, tools: Mapping[str, Tool]) -> set[str]:
    readers = {name for name, stored in (("readNote", context.notes), ("loadMemory", context.memories)) if stored}
    if stage is Stage.RECALL:
        return tools.keys() & readers & {cycle_of(context).reader}
    return tools.keys() & {*STAGE_TOOLS[stage], *(readers if stage is Stage.CHOOSE else ())}
