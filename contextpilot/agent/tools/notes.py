"""Tools for notes: plain text kept outside the context."""

from dataclasses import asdict, replace

from contextpilot.agent.context import Context, Note
from contextpilot.agent.tool import Effect, Outcome, Workspace, tool
from contextpilot.agent.tools.stored import (
    KeyArguments,
    UpdateArguments,
    WriteArguments,
    look_up,
    require_change,
    with_new_text,
)


@tool(
    "note",
    "Store text under a key. Only the key and the one-line summary stay in view.",
    WriteArguments,
    effect=Effect.MEMORY,
)
async def note(context: Context, args: WriteArguments, workspace: Workspace) -> Outcome:
    status = "replaced" if args.key in context.notes else "success"
    notes = context.notes.with_item(args.key, Note(args.summary, args.content))
    return Outcome(replace(context, notes=notes), {"status": status, "key": args.key})


@tool("readNote", "Read a note in full.", KeyArguments)
async def read_note(context: Context, args: KeyArguments, workspace: Workspace) -> Outcome:
    return Outcome(context, {"key": args.key, **asdict(look_up(context.notes, args.key, "note"))})


@tool("updateNote", "Append to, overwrite or delete a note.", UpdateArguments, effect=Effect.MEMORY)
async def update_note(context: Context, args: UpdateArguments, workspace: Workspace) -> Outcome:
    old = look_up(context.notes, args.key, "note")
    if args.mode == "delete":
        notes = context.notes.without(args.key)
    else:
        require_change(args)
        notes = context.notes.with_item(args.key, with_new_text(old, args))
    return Outcome(replace(context, notes=notes), {"status": "success", "key": args.key})
