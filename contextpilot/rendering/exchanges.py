"""A prompt as an opening and exchanges, each a turn with its results, and whether a template renders them apart."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import jinja2
from jinja2 import nodes

from contextpilot.messages import Message, ToolCall

OPENING_MESSAGES = 2
_SMALL = 2
_TRIAL_EXCHANGES = 7


def split_exchanges(messages: Sequence[Message]) -> list[Sequence[Message]] | None:
    """The exchanges after the system message and the question. None for a conversation of another form."""
    roles = "".join([message.role[0] for message in messages])
    later = roles[OPENING_MESSAGES:]
    if not roles.startswith("su") or "s" in later or "u" in later or later[:1] == "t" or "aa" in later + "a":
        return None
    starts = [place for place, role in enumerate(roles) if role == "a"]
    return [messages[start:stop] for start, stop in pairwise([*starts, len(messages)])]


def texts_of(messages: Sequence[Message]) -> tuple[str, ...]:
    """Equal only for messages that read the same: as values, 1 equals 1.0 and keys have no order."""
    texts: list[str] = []
    for message in messages:
        texts += message.role, message.content, message.reasoning
        texts.append(repr([(call.name, call.arguments) for call in message.calls]) if message.calls else "")
    return tuple(texts)


def trial_conversations(template: object, arguments: Mapping[str, Any]) -> list[list[Message]]:
    """Conversations in which it would show if the text of one exchange depended on the rest of the prompt.

    There are none for a template that trials cannot vouch for: one that reads the clock, or has a number that may
    be a threshold on a count or a length.
    """
    if not isinstance(template, str):
        return []
    try:
        tree = jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).parse(template)
    except jinja2.TemplateSyntaxError:  # A tag that only transformers knows.
        return []
    values = [*(constant.value for constant in tree.find_all(nodes.Const)), *arguments.values()]
    if "strftime_now" in template or any(isinstance(value, int | float) and abs(value) > _SMALL for value in values):
        return []
    long = _conversation("Text", _TRIAL_EXCHANGES)
    conversations = [long[:end] for end in range(OPENING_MESSAGES, len(long) + 1) if split_exchanges(long[:end])]
    plain = _conversation("Text", 2)
    for text in sorted({text for text in (*_sought(tree), *arguments.values()) if isinstance(text, str)}):
        marked = _conversation(text, 2)
        conversations += [marked[:2] + plain[2:], plain[:2] + marked[2:4] + plain[4:], plain[:4] + marked[4:]]
    return [long[:OPENING_MESSAGES], *conversations]


def _sought(tree: nodes.Template) -> Iterator[object]:
    """The texts that the template may look for in a message."""
    for node in tree.find_all((nodes.Compare, nodes.Call, nodes.Assign, nodes.Test, nodes.Filter)):
        yield from (constant.value for constant in node.find_all(nodes.Const))


def _conversation(text: str, exchanges: int) -> list[Message]:
    """Turns with and without reasoning, words and a second call."""
    messages = [Message("system", text), Message("user", text)]
    for number in range(exchanges):
        calls = (ToolCall(text, {text: number}),) * (2 if number % 3 == 2 else 1)
        messages.append(Message("assistant", "" if number % 4 == 3 else text, "" if number % 3 == 1 else text, calls))
        messages += [Message("tool", text)] * len(calls)
    return messages
