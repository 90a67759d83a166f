"""Incremental rendering: a prompt is an opening and exchanges (a turn with its results), each rendered once."""

import re
from collections.abc import Sequence
from itertools import pairwise

from contextpilot.messages import Message
from contextpilot.rendering.codec import cache_token_ids
from contextpilot.rendering.template import OPENING, ChatTemplate, Tools

# The roles' initials: a system message, the user's question, then assistant turns with one or more tool results each.
_EPISODE_ROLES = re.compile("su(at+)*")


def split_exchanges(messages: Sequence[Message]) -> list[Sequence[Message]] | None:
    """Return the exchanges after the opening, or None for a conversation of another form."""
    roles = "".join(message.role[0] for message in messages)
    if not _EPISODE_ROLES.fullmatch(roles):
        return None
    starts = [index for index, role in enumerate(roles) if role == "a"]
    return [messages[start:stop] for start, stop in pairwise([*starts, len(messages)])]


class PromptRenderer:
    """Renders a prompt from cached parts if its template is incremental, and else whole."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._encode = template.codec.encode
        self._opening_ids = cache_token_ids(self._encode_opening, key=_cache_key)
        self._exchange_ids = cache_token_ids(self._encode_exchange, key=_cache_key)

    def render(self, messages: Sequence[Message], tools: Tools) -> list[int]:
        exchanges = split_exchanges(messages)
        if exchanges is None or not self._template.is_incremental:
            return self._encode(self._template.text(messages, tools=tools))
        token_ids = list(self._opening_ids(messages[: len(OPENING)], tools))
        for exchange in [*exchanges, ()]:
            token_ids += self._exchange_ids(exchange)
        return token_ids

    def _encode_opening(self, opening: Sequence[Message], tools: Tools) -> list[int]:
        return self._encode(self._template.text(opening, prompt=False, tools=tools))

    def _encode_exchange(self, exchange: Sequence[Message]) -> list[int]:
        """Encode what an exchange adds to an opening. An empty one stands for the header of the turn to come."""
        opening = self._template.text(OPENING, prompt=False, tools=())
        text = self._template.text((*OPENING, *exchange), prompt=not exchange, tools=())
        return self._encode(text.removeprefix(opening))


def _cache_key(messages: Sequence[Message], tools: Tools = None) -> tuple[str, ...]:
    """Key messages by their text. As values, calls that render differently can be equal, as 1 and 1.0 are."""
    texts = [repr(tools)]
    for message in messages:
        calls = [(call.name, call.arguments) for call in message.calls]
        texts += message.role, message.content, message.reasoning, repr(calls)
    return tuple(texts)
