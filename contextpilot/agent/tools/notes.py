"""Tools for notes: plain text kept outside the context. The memory tools build on their arguments and updates."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TypeVar

from immutabledict import immutabledict

from contextpilot.agent.arguments import Arguments, Content, FreeText, Key, Mode, Text
from contextpilot.agent.context import Context, Note
from contextpilot.agent.mistake import Mistake, choices, clip
from contextpilot.agent.tool import Effect, Outcome, Workspace, tool

Stored = TypeVar("Stored", bound=Note)


class KeyArguments(Arguments):
    key: Key


class WriteArguments(KeyArguments):
    summary: Text
    content: Content


class UpdateArguments(KeyArguments):
    mode: Mode
    new_content: FreeText = ""
    new_summary: FreeText = ""


@tool(
    "note",
    "Store text under a key. Only the key and the one-line summary stay in view.",
    WriteArguments,
    effect=Effect.MEMORY,
)
async def note(context: Context, args: WriteArguments, workspace: Workspace) -> Outcome:
    status = "replaced" if args.key in context.notes else "success"
    notes = context.notes.set(args.key, Note(args.summary, args.content))
    return Outcome(replace(context, notes=notes), {"status": status, "key": args.key})


@tool("readNote", "Read a note in full.", KeyArguments)
async def read_note(context: Context, args: KeyArguments, workspace: Workspace) -> Outcome:
    return Outcome(context, {"key": args.key, **asdict(look_up(context.notes, args.key, "note"))})


@tool("updateNote", "Append to, overwrite or delete a note.", UpdateArguments, effect=Effect.MEMORY)
async def update_note(context: Context, args: UpdateArguments, workspace: Workspace) -> Outcome:
    notes = updated(context.notes, args, "note")
    return Outcome(replace(context, notes=notes), {"status": "success", "key": args.key})


def look_up(stored: Mapping[str, Stored], key: str, kind: str) -> Stored:
    if key not in stored:
        raise Mistake(f"There is no {kind} '{clip(key)}'. {choices(key, stored)}")
    return stored[key]


def updated(stored: immutabledict[str, Stored], args: UpdateArguments, kind: str) -> immutabledict[str, Stored]:
    """Deletes an item, or updates its text. A summary is one line in every prompt, so a new one replaces the old."""
    item = look_up(stored, args.key, kind)
    if args.mode == "delete":
        return stored.delete(args.key)
    names = [name for name in type(args).model_fields if name.startswith("new_")]
    if all(getattr(args, name) in (None, "") for name in names):
        raise Mistake(f"Nothing to {args.mode}. Give at least one of {', '.join(names)}.")
    if args.new_summary:
        item = replace(item, summary=args.new_summary)
    if args.new_content:
        kept = f"{item.content}\n" if args.mode == "append" else ""
        item = replace(item, content=kept + args.new_content)
    return stored.set(args.key, item)
