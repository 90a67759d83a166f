"""What notes and memories have in common: a key, a summary and a content."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from contextpilot.agent.arguments import Arguments, Content, FreeText, Key, Mode, Text
from contextpilot.agent.context import Memory, Note
from contextpilot.agent.mistake import Mistake, choices, clip

Stored = TypeVar("Stored", Note, Memory)


class KeyArguments(Arguments):
    key: Key


class WriteArguments(KeyArguments):
    summary: Text
    content: Content


class UpdateArguments(KeyArguments):
    mode: Mode
    new_content: FreeText = ""
    new_summary: FreeText = ""


def look_up(stored: Mapping[str, Stored], key: str, kind: str) -> Stored:
    if key not in stored:
        raise Mistake(f"There is no {kind} '{clip(key)}'. {choices(key, stored)}")
    return stored[key]


def with_new_text(item: Stored, args: UpdateArguments) -> Stored:
    """Applies an update. A summary is one line in every prompt, so a new one replaces the old in either mode."""
    if args.new_summary:
        item = replace(item, summary=args.new_summary)
    if args.new_content:
        kept = f"{item.content}\n" if args.mode == "append" else ""
        item = replace(item, content=kept + args.new_content)
    return item


def require_change(args: UpdateArguments) -> None:
    names = [name for name in type(args).model_fields if name.startswith("new_")]
    if all(getattr(args, name) in (None, "") for name in names):
        raise Mistake(f"Nothing to {args.mode}. Give at least one of {', '.join(names)}.")
