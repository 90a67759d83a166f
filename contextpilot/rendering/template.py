"""Messages through the model's chat template.

Where the template allows it, a prompt is an opening and exchanges (a turn with its results), each rendered once.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from contextpilot.messages import Message
from contextpilot.rendering.calls import JSON_IN_TAGS, CallFormat
from contextpilot.rendering.codec import Codec, cache_token_ids

Tools = Sequence[dict[str, Any]] | None
"""The tool schemas that a prompt shows. None stands for all the agent's."""

OPENING = (Message("system", "Use the tools."), Message("user", "What does the text say?"))
"""A placeholder, for a turn that is rendered alone."""

# The templates in which a turn and its results read the same whatever the rest of the prompt: each one's name in trl,
# and the start of its SHA-256. No trial at run time can prove that, so it is declared here and tested for each entry.
INCREMENTAL_TEMPLATES = {
    "qwen2_5": "55b2f4a26ac9ee71",
    "qwen2_5_v2": "4e9918361c284a93",
    "qwen2_5_base": "4039eed0f28b7aaa",
    "qwen3": "a55ee1b1660128b7",
    "qwen3_v2": "87a2728cb8dc9fe4",
    "qwen3_instruct_2507": "64f85b198065d0fb",
    "qwen3_instruct_2507_v2": "40c21f34cf67d8c7",
    "qwen3_thinking_2507": "3802169b2a02b81e",
    "qwen3_vl": "9d879ef91075acbf",
    "qwen3_5_nothink": "273d8e0e683b8850",
    "qwen3_5_think": "a4aee8afcf2e0711",
    "qwen3_6": "e84f32a23fdda276",
    "qwen3_6_v2": "1b8361565cc35d47",
    "qwen3_8": "c3cf9e34abf4f9e3",
    "qwen3_8_v2": "af16f654968d47d0",
    "ours": "27f77681867ab4c4",
    "ours_as_released": "f033233a604ab435",
}
# The roles' initials: a system message, the user's question, then assistant turns with one or more tool results each.
_EPISODE_ROLES = re.compile("su(at+)*")


class ChatTemplate:
    def __init__(
        self,
        tokenizer: Any,
        codec: Codec,
        tool_schemas: Sequence[dict[str, Any]],
        arguments: Mapping[str, Any],
        call_format: CallFormat = JSON_IN_TAGS,
    ) -> None:
        self._codec = codec
        self._tokenizer = tokenizer
        self._tool_schemas = tool_schemas
        self._arguments = {**call_format.variables, **arguments}
        self._adapt = call_format.adapt
        digest = hashlib.sha256(str(tokenizer.chat_template).strip().encode()).hexdigest()[:16]
        # Tokens could merge across the seam between two parts, unless a control token stands there.
        self.is_incremental = digest in INCREMENTAL_TEMPLATES.values() and "<|im_start|>" in codec.control_ids
        self._opening_ids = cache_token_ids(self._encode_opening, key=_cache_key)
        self._exchange_ids = cache_token_ids(self._encode_exchange, key=_cache_key)

    def text(self, messages: Sequence[Message], *, prompt: bool = True, tools: Tools = None) -> str:
        """Render messages. With `prompt`, the text ends with the header of the model's next turn."""
        return self._tokenizer.apply_chat_template(
            self._adapt([self._codec.guard(as_dict(message)) for message in messages]),
            tools=self._codec.guard(self._tool_schemas if tools is None else tools) or None,
            add_generation_prompt=prompt,
            tokenize=False,
            **self._arguments,
        )

    def prompt_ids(self, messages: Sequence[Message], tools: Tools) -> list[int]:
        """Encode a prompt from cached parts if the template is incremental, and else whole."""
        exchanges = split_exchanges(messages)
        if exchanges is None or not self.is_incremental:
            return self._codec.encode(self.text(messages, tools=tools))
        token_ids = list(self._opening_ids(messages[: len(OPENING)], tools))
        for exchange in [*exchanges, ()]:
            token_ids += self._exchange_ids(exchange)
        return token_ids

    def _encode_opening(self, opening: Sequence[Message], tools: Tools) -> list[int]:
        return self._codec.encode(self.text(opening, prompt=False, tools=tools))

    def _encode_exchange(self, exchange: Sequence[Message]) -> list[int]:
        """Encode what an exchange adds to an opening. An empty one stands for the header of the turn to come."""
        opening = self.text(OPENING, prompt=False, tools=())
        text = self.text((*OPENING, *exchange), prompt=not exchange, tools=())
        return self._codec.encode(text.removeprefix(opening))


def split_exchanges(messages: Sequence[Message]) -> list[Sequence[Message]] | None:
    """Return the exchanges after the opening, or None for a conversation of another form."""
    roles = "".join(message.role[0] for message in messages)
    if not _EPISODE_ROLES.fullmatch(roles):
        return None
    starts = [index for index, role in enumerate(roles) if role == "a"]
    return [messages[start:stop] for start, stop in pairwise([*starts, len(messages)])]


def _cache_key(messages: Sequence[Message], tools: Tools = None) -> tuple[str, ...]:
    """Key messages by their text. As values, calls that render differently can be equal, as 1 and 1.0 are."""
    texts = [repr(tools)]
    for message in messages:
        calls = [(call.name, call.arguments) for call in message.calls]
        texts += message.role, message.content, message.reasoning, repr(calls)
    return tuple(texts)


def as_dict(message: Message) -> dict[str, Any]:
    """Convert a message to the form that chat templates take."""
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.reasoning:
        fields["reasoning_content"] = message.reasoning
    if message.calls:
        fields["tool_calls"] = [
            {"type": "function", "function": {"name": call.name, "arguments": call.arguments}} for call in message.calls
        ]
    return fields
