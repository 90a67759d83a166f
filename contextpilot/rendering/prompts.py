"""A whole prompt's token ids, put together from parts that are each rendered once where the template allows it."""

import logging
from collections.abc import Sequence
from functools import cached_property

import jinja2

from contextpilot.messages import Message
from contextpilot.rendering.exchanges import OPENING_MESSAGES, split_exchanges, texts_of, trial_conversations
from contextpilot.rendering.piece_cache import PieceCache
from contextpilot.rendering.template import OPENING, Template, Tools

logger = logging.getLogger(__name__)


class Prompts:
    def __init__(self, template: Template, parts: PieceCache) -> None:
        self._template = template
        self._codec = template.codec
        self._parts = parts

    def render(self, messages: Sequence[Message], tools: Tools) -> list[int]:
        if (exchanges := split_exchanges(messages)) is None or not self.renders_apart:
            return self._codec.encode(self._template.text(messages, tools=tools))
        opening = messages[:OPENING_MESSAGES]
        key = ("opening", self._tools_key(tools), *texts_of(opening))
        token_ids = list(self._parts.get(key, lambda _: self._encode_opening(opening, tools)))
        for exchange in exchanges:
            token_ids += self._exchange_ids(exchange)
        token_ids += self._header_ids
        return token_ids

    @cached_property
    def renders_apart(self) -> bool:
        """Whether a turn with its results reads the same wherever it stands, so that it is rendered only once."""
        template = self._template
        trials = trial_conversations(template.tokenizer.chat_template, template.arguments)
        try:
            apart = bool(trials) and all(
                map(self._is_its_parts, trials, [None, *[template.tool_schemas[:1]] * len(trials)])
            )
        except (jinja2.TemplateError, TypeError):  # It refuses a prompt without tools, or without a turn to come.
            apart = False
        if not apart:
            logger.info("In this chat template a message may depend on others, so each prompt is rendered whole.")
        return apart

    def _encode_opening(self, opening: Sequence[Message], tools: Tools) -> list[int]:
        return self._codec.encode(self._template.text(opening, prompt=False, tools=tools))

    def _exchange_ids(self, exchange: Sequence[Message]) -> Sequence[int]:
        return self._parts.get(texts_of(exchange), lambda _: self._codec.encode(self._after_opening(exchange)))

    @cached_property
    def _header_ids(self) -> list[int]:
        return self._codec.encode(self._after_opening((), prompt=True))

    @cached_property
    def _bare_opening(self) -> str:
        return self._template.text(OPENING, prompt=False, tools=())

    def _after_opening(self, messages: Sequence[Message], *, prompt: bool = False) -> str:
        return self._template.text((*OPENING, *messages), prompt=prompt, tools=()).removeprefix(self._bare_opening)

    def _is_its_parts(self, messages: Sequence[Message], tools: Tools) -> bool:
        """Tokens may merge across any seam but one at a control token."""
        parts = [*map(self._after_opening, split_exchanges(messages) or ()), self._after_opening((), prompt=True)]
        opening = self._template.text(messages[:OPENING_MESSAGES], prompt=False, tools=tools)
        whole = self._template.text(messages, tools=tools)
        return opening + "".join(parts) == whole and all(map(self._codec.starts_with_control, parts))

    def _tools_key(self, tools: Tools) -> str:
        own = {id(schema): place for place, schema in enumerate(self._template.tool_schemas)} if tools else {}
        return "" if tools is None else repr([own.get(id(schema), schema) for schema in tools])
