"""Messages to token ids through the model's own chat template, and sampled ids back to a message."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from contextpilot.errors import UserError
from contextpilot.messages import Message, ToolCall
from contextpilot.rendering.calls import ParsedTurn, parse_turn
from contextpilot.rendering.codec import Codec
from contextpilot.rendering.exchanges import texts_of
from contextpilot.rendering.piece_cache import PieceCache
from contextpilot.rendering.prompts import Prompts
from contextpilot.rendering.template import OPENING, Template, Tools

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
        self._template = Template(tokenizer, self.codec, tool_schemas, arguments or {})
        self._parts = PieceCache()
        self._prompts = Prompts(self._template, self._parts)
        self._parsed = lru_cache(_PARSED_TURNS)(self._parse)
        self._opening = self._template.text(OPENING, tools=self._frame_tools)
        self._end = self._find_end_token()
        self.end_id = self.codec.control_ids[self._end]
        self.stop_ids = tuple(sorted({self.end_id, tokenizer.eos_token_id} - {None}))
        # Some reasoning templates open the think block themselves.
        self._turn_prefix = "<think>" if self._opening.rstrip().endswith("<think>") else ""
        self._check_template([schema["function"]["name"] for schema in tool_schemas])

    def render(self, messages: Sequence[Message], tools: Tools = None) -> list[int]:
        """The whole prompt, up to where the model writes. `tools` are shown in place of the renderer's own."""
        return self._prompts.render(messages, tools)

    @property
    def renders_apart(self) -> bool:
        return self._prompts.renders_apart

    def join(self, sampled: Sequence[int], results: Sequence[Message]) -> list[int]:
        """What the template puts between a sampled turn and the next: the turn's end, its results, the next header."""
        closing = [] if sampled and sampled[-1] == self.end_id else [self.end_id]
        return [*closing, *self._parts.get(("join", *texts_of(results)), lambda _: self._encode_join(results))]

    def encode_turn(self, turn: Message) -> list[int]:
        """The tokens that a model would sample to produce `turn`, end token included."""
        return list(self._parts.get(("turn", *texts_of([turn])), lambda _: self._encode_turn(turn)))

    def _encode_turn(self, turn: Message) -> list[int]:
        text = self._template.text((*OPENING, turn), prompt=False, tools=self._frame_tools)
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

    def _encode_join(self, results: Sequence[Message]) -> list[int]:
        after_call = self._after_call(results, () if self.renders_apart else self._frame_tools)
        return self.codec.encode(after_call.partition(self._end)[2])

    def _after_call(self, results: Sequence[Message], tools: Tools) -> str:
        turn = Message("assistant", calls=(_PROBE_CALL,) * len(results))
        return self._template.text((*OPENING, turn, *results), tools=tools).partition(_PROBE_CALL.name)[2]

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
