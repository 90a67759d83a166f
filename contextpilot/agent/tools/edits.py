"""Tools that shrink the context. Each lays an edit over one earlier message."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from contextpilot.agent.arguments import Arguments, Content, Integer, Text, refuse_boolean
from contextpilot.agent.context import QUESTION_ID, Context, Edit
from contextpilot.agent.message_text import find_span, prose, readable_text
from contextpilot.agent.mistake import Mistake
from contextpilot.agent.tool import Effect, Outcome, Workspace, tool


def _drop_percent_sign(value: Any) -> Any:
    return value.strip().removesuffix("%") if isinstance(value, str) else refuse_boolean(value)


def _check_percent(percent: float) -> float:
    if not 1 <= percent <= 100:
        raise ValueError("must be a percentage from 1 to 100")
    return percent


class EditArguments(Arguments):
    msg_id: Integer


class TruncateArguments(EditArguments):
    start_sentence: Text
    stop_sentence: Text


class SummarizeArguments(EditArguments):
    summary: Content


class CompressArguments(EditArguments):
    compression_rate: Annotated[float, BeforeValidator(_drop_percent_sign), AfterValidator(_check_percent)] = Field(
        10, description="Percent of the words to keep, 1 to 100."
    )


@tool("deleteContext", "Replace an earlier message with a short stub.", EditArguments, effect=Effect.EDIT)
async def delete_context(context: Context, args: EditArguments, workspace: Workspace) -> Outcome:
    return delete_message(context, args.msg_id)


@tool(
    "truncateContext",
    "Keep only a span of an earlier message. Quote its first and last sentence exactly.",
    TruncateArguments,
    effect=Effect.EDIT,
)
async def truncate_context(context: Context, args: TruncateArguments, workspace: Workspace) -> Outcome:
    _require_editable(context, args.msg_id)
    start, stop = args.start_sentence.strip(), args.stop_sentence.strip()
    texts = _kept_text(context, args.msg_id), readable_text(context.history[args.msg_id])
    for text in texts:
        span = find_span(text, start, stop)
        if span:
            return _edited(context, args.msg_id, Edit("truncated", span))
    if any(find_span(text, start, start) for text in texts):
        raise Mistake(f"stop_sentence does not follow start_sentence in message {args.msg_id}. Quote it exactly.")
    raise Mistake(f"start_sentence is not in message {args.msg_id}. Quote it exactly.")


@tool("summarizeContext", "Replace an earlier message with your summary of it.", SummarizeArguments, effect=Effect.EDIT)
async def summarize_context(context: Context, args: SummarizeArguments, workspace: Workspace) -> Outcome:
    _require_editable(context, args.msg_id)
    return _edited(context, args.msg_id, Edit("summarized", args.summary))


@tool("compressContext", "Shorten an earlier message automatically.", CompressArguments, effect=Effect.EDIT)
async def compress_context(context: Context, args: CompressArguments, workspace: Workspace) -> Outcome:
    _require_editable(context, args.msg_id)
    text = _kept_text(context, args.msg_id) or prose(context.history[args.msg_id])
    compressed = await workspace.compressor.compress(text, args.compression_rate)
    return _edited(context, args.msg_id, Edit("compressed", compressed))


def delete_message(context: Context, msg_id: int) -> Outcome:
    _require_editable(context, msg_id)
    return _edited(context, msg_id, Edit("deleted"))


def _require_editable(context: Context, msg_id: int) -> None:
    turn_id = len(context.history) - 1
    if QUESTION_ID < msg_id < turn_id:
        return
    if msg_id <= QUESTION_ID:
        problem = "The system message and the question cannot be edited."
    elif msg_id == turn_id:
        problem = f"Message {msg_id} is this very call."
    else:
        problem = f"There is no message {msg_id} yet."
    first = QUESTION_ID + 1
    advice = f"Give a msg_id from {first} to {turn_id - 1}." if turn_id > first else "There is nothing to edit so far."
    raise Mistake(f"{problem} {advice}")


def _kept_text(context: Context, msg_id: int) -> str:
    """What an earlier edit left in view, if anything."""
    return context.edits[msg_id].text if msg_id in context.edits else ""


def _edited(context: Context, msg_id: int, edit: Edit) -> Outcome:
    return Outcome(context.with_edit(msg_id, edit), {"status": "success", f"{edit.kind}_msg_id": msg_id})
