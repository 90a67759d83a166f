"""Messages to token ids through the model's own chat template, and sampled ids back to a message."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import jinja2

from contextpilot.errors import UserError
from contextpilot.messages import Message, ToolCall
from contextpilot.policy.calls import ParsedTurn, parse_turn
from contextpilot.policy.codec import Codec
from contextpilot.policy.exchanges import OPENING_MESSAGES, split_exchanges, texts_of, trial_conversations
from contextpilot.policy.piece_cache import PieceCache

logger = logging.getLogger(__name__)

Tools = Sequence[dict[str, Any]] | None

_OPENING = (Message("system", "Use the tools."), Message("user", "What does the text say?"))
_PROBE_CALL = ToolCall("contextpilot_probe", {"keyword": "a word"})
# A small model's rollouts mostly write the same turns.
_PARSED_TURNS = 512


class TemplateError(UserError):
    """The chat template cannot carry the agent's tools, calls or results."""


class Renderer:
    _frame_tools: tuple[()] | None = None
    """The tools of the made-up opening after which a lone turn is rendered. None is our own."""

    def __init__(
        self, tokenizer: Any, tool_schemas: Sequence[dict[str, Any]], arguments: Mapping[str, Any] | None = None
    ) -> None:
        """`tokenizer` is a transformers tokenizer with a chat template, and `arguments` are the template's."""
        self.tokenizer = tokenizer
        self.codec = Codec(tokenizer.backend_tokenizer)
        self.tool_schemas = tool_schemas
        self._tools = self.codec.guard(tool_schemas)
        self._arguments = dict(arguments or {})
        self._parts = PieceCache()
        self._parsed = lru_cache(_PARSED_TURNS)(self._parse)
        self._opening = self._text(_OPENING, tools=self._frame_tools)
        self._end = self._find_end_token()
        self.end_id = self.codec.control_ids[self._end]
        self.stop_ids = tuple(sorted({self.end_id, tokenizer.eos_token_id} - {None}))
        # Some reasoning templates open the think block themselves.
        self._turn_prefix = "<think>" if self._opening.rstrip().endswith("<think>") else ""
        self._check_template([schema["function"]["name"] for schema in tool_schemas])

    def render(self, messages: Sequence[Message], tools: Tools = None) -> list[int]:
        """The whole prompt, up to where the model writes. `tools` are shown in place of the renderer's own."""
        if (exchanges := split_exchanges(messages)) is None or not self.renders_apart:
            return self.codec.encode(self._text(messages, tools=tools))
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
        trials = trial_conversations(self.tokenizer.chat_template, self._arguments)
        try:
            apart = bool(trials) and all(
                map(self._is_its_parts, trials, [None, *[self.tool_schemas[:1]] * len(trials)])
            )
        except (jinja2.TemplateError, TypeError):  # It refuses a prompt without tools, or without a turn to come.
            apart = False
        if not apart:
            logger.info("In this chat template a message may depend on others, so each prompt is rendered whole.")
        return apart

    def join(self, sampled: Sequence[int], results: Sequence[Message]) -> list[int]:
        """What the template puts between a sampled turn and the next: the turn's end, its results, the next header."""
        closing = [] if sampled and sampled[-1] == self.end_id else [self.end_id]
        return [*closing, *self._parts.get(("join", *texts_of(results)), lambda _: self._encode_join(results))]

    def encode_turn(self, turn: Message) -> list[int]:
        """The tokens that a model would sample to produce `turn`, end token included."""
        return list(self._parts.get(("turn", *texts_of([turn])), lambda _: self._encode_turn(turn)))

    def _encode_turn(self, turn: Message) -> list[int]:
        text = self._text((*_OPENING, turn), prompt=False, tools=self._frame_tools)
        if not text.startswith(self._opening):
            raise TemplateError("it opens a stored turn and a new turn differently")
        body, end, _ = text[len(self._opening) :].rpartition(self._end)
        return self.codec.encode(body + end)

    def call_opening(self) -> list[int]:
        """The tokens with which a turn goes straight into a call."""
        turn = self.encode_turn(Message("assistant", calls=(_PROBE_CALL,)))
        return next(turn[:end] for end in range(len(turn)) if "<tool_call>" in self.codec.decode(turn[:end]))

    def parse(self, sampled: Sequence[int]) -> ParsedTurn:
        return self._parsed(tuple(sampled))

    def _parse(self, sampled: Sequence[int]) -> ParsedTurn:
        body = sampled[:-1] if sampled and sampled[-1] in self.stop_ids else sampled
        return parse_turn(self._turn_prefix + self.codec.decode(body))

    def _encode_opening(self, opening: Sequence[Message], tools: Tools) -> list[int]:
        return self.codec.encode(self._text(opening, prompt=False, tools=tools))

    def _exchange_ids(self, exchange: Sequence[Message]) -> Sequence[int]:
        return self._parts.get(texts_of(exchange), lambda _: self.codec.encode(self._after_opening(exchange)))

    def _encode_join(self, results: Sequence[Message]) -> list[int]:
        after_call = self._after_call(results, () if self.renders_apart else self._frame_tools)
        return self.codec.encode(after_call.partition(self._end)[2])

    @cached_property
    def _header_ids(self) -> list[int]:
        return self.codec.encode(self._after_opening((), prompt=True))

    @cached_property
    def _bare_opening(self) -> str:
        return self._text(_OPENING, prompt=False, tools=())

    def _after_opening(self, messages: Sequence[Message], *, prompt: bool = False) -> str:
        return self._text((*_OPENING, *messages), prompt=prompt, tools=()).removeprefix(self._bare_opening)

    def _is_its_parts(self, messages: Sequence[Message], tools: Tools) -> bool:
        """Tokens may merge across any seam but one at a control token."""
        parts = [*map(self._after_opening, split_exchanges(messages) or ()), self._after_opening((), prompt=True)]
        opening = self._text(messages[:OPENING_MESSAGES], prompt=False, tools=tools)
        whole = self._text(messages, tools=tools)
        return opening + "".join(parts) == whole and all(map(self.codec.starts_with_control, parts))

    def _tools_key(self, tools: Tools) -> str:
        own = {id(schema): place for place, schema in enumerate(self.tool_schemas)} if tools else {}
        return "" if tools is None else repr([own.get(id(schema), schema) for schema in tools])

    def _text(self, messages: Sequence[Message], *, prompt: bool = True, tools: Any = None) -> str:
        return self.tokenizer.apply_chat_template(
            [self.codec.guard(as_dict(message)) for message in messages],
            tools=(self._tools if tools is None else list(map(self._guarded_tool, tools))) or None,
            add_generation_prompt=prompt,
            tokenize=False,
            **self._arguments,
        )

    def _guarded_tool(self, schema: dict[str, Any]) -> dict[str, Any]:
        """With gating, every turn shows some of our own schemas, which are guarded already."""
        known = (guarded for own, guarded in zip(self.tool_schemas, self._tools, strict=True) if own is schema)
        return next(known, None) or self.codec.guard(schema)

    def _after_call(self, results: Sequence[Message], tools: Tools) -> str:
        turn = Message("assistant", calls=(_PROBE_CALL,) * len(results))
        return self._text((*_OPENING, turn, *results), tools=tools).partition(_PROBE_CALL.name)[2]

    def _find_end_token(self) -> str:
        after_call = self._after_call([Message("tool", "{}")], self._frame_tools).partition("</tool_call>")[2]
        token_ids = self.codec.encode(after_call.lstrip())
        for text, token_id in self.codec.control_ids.items():
            if token_ids[:1] == [token_id]:
                return text
        raise TemplateError("it does not render a call as a <tool_call> block followed by an end token")

    def _check_template(self, tool_names: Sequence[str]) -> None:
        if not all(name in self._opening for name in tool_names):
            raise TemplateError("it does not list the tools")
        if self.parse(self.encode_turn(Message("assistant", calls=(_PROBE_CALL,)))).message.calls != (_PROBE_CALL,):
            raise TemplateError("its <tool_call> blocks do not hold JSON with `name` and `arguments`")
        if "probe result" not in self._after_call([Message("tool", "probe result")], self._frame_tools):
            raise TemplateError("it does not render tool results")


def as_dict(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.reasoning:
        fields["reasoning_content"] = message.reasoning
    if message.calls:
        fields["tool_calls"] = [
            {"type": "function", "function": {"name": call.name, "arguments": call.arguments}} for call in message.calls
        ]
    return fields
