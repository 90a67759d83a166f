"""Tools for memories: notes with a structure that links them to each other."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from contextpilot.agent.arguments import Arguments, FreeText, Integer, Integers, as_list
from contextpilot.agent.context import Context, Memory, Relation
from contextpilot.agent.tool import Effect, Outcome, Workspace, tool
from contextpilot.agent.tools.memory.related import related_memories
from contextpilot.agent.tools.notes import KeyArguments, UpdateArguments, WriteArguments, look_up, updated


class SourceArguments(Arguments):
    chunk_ids: Integers = ()
    msg_ids: Integers = ()


Relations = Annotated[tuple[Relation, ...], BeforeValidator(as_list)]


class MemorizeArguments(WriteArguments):
    entities: FreeText = Field("", description="Names, separated by commas.")
    episodes: FreeText = Field("", description="Events, with their dates.")
    relations: Relations | None = None
    source: SourceArguments | None = None


class LoadArguments(KeyArguments):
    max_related: Integer = 5


class UpdateMemoryArguments(UpdateArguments):
    new_entities: FreeText = ""
    new_episodes: FreeText = ""
    new_relations: Relations | None = None
    new_source: SourceArguments | None = None


@tool(
    "memorize",
    "Store a memory: a note that is linked to others by shared entities, dates and relations.",
    MemorizeArguments,
    effect=Effect.MEMORY,
)
async def memorize(context: Context, args: MemorizeArguments, workspace: Workspace) -> Outcome:
    status = "replaced" if args.key in context.memories else "success"
    structure = _structure(args.entities, args.episodes, args.relations, args.source)
    memories = context.memories.set(args.key, Memory(args.summary, args.content, **structure))
    return Outcome(replace(context, memories=memories), {"status": status, "key": args.key})


@tool("loadMemory", "Read a memory and those most related to it.", LoadArguments)
async def load_memory(context: Context, args: LoadArguments, workspace: Workspace) -> Outcome:
    memories = context.memories
    memory = look_up(memories, args.key, "memory")
    shown = {
        "key": args.key,
        "summary": memory.summary,
        "content": memory.content,
        "entities": "\n".join(memory.entities),
        "episodes": "\n".join(memory.episodes),
        "relations": [relation.model_dump(exclude_defaults=True) for relation in memory.relations],
        "source": {"chunk_ids": memory.chunk_ids, "msg_ids": memory.msg_ids},
    }
    ranked = await related_memories(args.key, memories, workspace.embedder) if args.max_related else []
    related = [
        {"key": key, "summary": memories[key].summary, "content": memories[key].content, "score": score}
        for key, score in ranked[: args.max_related]
    ]
    return Outcome(context, {"memory": shown, "related_memories": related})


@tool(
    "updateMemory",
    "Append to or overwrite the fields you give, or delete the memory.",
    UpdateMemoryArguments,
    effect=Effect.MEMORY,
)
async def update_memory(context: Context, args: UpdateMemoryArguments, workspace: Workspace) -> Outcome:
    memories = updated(context.memories, args, "memory")
    if args.mode != "delete":
        memory = memories[args.key]
        changes = _structure(args.new_entities, args.new_episodes, args.new_relations, args.new_source)
        if args.mode == "append":
            changes = {name: tuple(dict.fromkeys(getattr(memory, name) + new)) for name, new in changes.items()}
        memories = memories.set(args.key, replace(memory, **changes))
    return Outcome(replace(context, memories=memories), {"status": "success", "key": args.key})


def _structure(
    entities: str, episodes: str, relations: tuple[Relation, ...] | None, source: SourceArguments | None
) -> dict[str, Any]:
    """The fields of `Memory` that a call gives, each as a tuple."""
    fields: dict[str, Any] = {}
    if entities:
        fields["entities"] = (entities,)
    if episodes:
        fields["episodes"] = (episodes,)
    if relations is not None:
        fields["relations"] = relations
    if source is not None:
        fields |= {"chunk_ids": source.chunk_ids, "msg_ids": source.msg_ids}
    return fields
