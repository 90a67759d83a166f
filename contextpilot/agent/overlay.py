"""Turns a context into the messages of a prompt: the history with its edits applied, and the list of stored keys."""

import json
from collections.abc import Mapping

from contextpilot.agent.context import QUESTION_ID, Context, Note
from contextpilot.agent.results import result_message
from contextpilot.agent.wording import Stubs
from contextpilot.messages import Message, ToolCall

_to_json = json.JSONEncoder(ensure_ascii=False).encode


def shown_messages(context: Context, stubs: Stubs, keys_last: bool) -> tuple[Message, ...]:
    """Applies the edits, and appends the stored keys to the question or, with `keys_last`, to the latest result.

    A message of their own would shift the ids, and make Qwen3's template drop all earlier reasoning.
    """
    shown = list(context.history)
    for msg_id in context.edits:
        shown[msg_id] = _edited(context, msg_id, stubs)
    # An empty list at the end would only keep a prompt from being a prefix of the next.
    if not keys_last or context.memories or context.notes:
        holder = -1 if keys_last else QUESTION_ID
        blocks = _block("external_memory", context.memories), _block("external_note", context.notes)
        shown[holder] = Message(shown[holder].role, "\n\n".join((shown[holder].content, *blocks)))
    return tuple(shown)


def _edited(context: Context, msg_id: int, stubs: Stubs) -> Message:
    message, text = context.history[msg_id], stubs.text_for(context.edits[msg_id])
    if message.role == "assistant":
        calls = tuple(ToolCall(call.name, {stubs.field: stubs.arguments}) for call in message.calls)
        return Message("assistant", text, calls=calls)
    turn_id = msg_id - 1
    while context.history[turn_id].role != "assistant":
        turn_id -= 1
    return result_message({stubs.field: text}, msg_id, turn_id)


def _block(tag: str, stored: Mapping[str, Note]) -> str:
    lines = [f"- {_quote(key)}: {_quote(item.summary)}" for key, item in stored.items()]
    return "\n".join((f"<{tag}>", *lines, f"</{tag}>"))


def _quote(text: str) -> str:
    # With `<` escaped, no stored text can close its block.
    return _to_json(text).replace("<", "\\u003c")
