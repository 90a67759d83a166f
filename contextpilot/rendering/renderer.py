"""Messages to token ids through the model's chat template, and sampled ids back to a message."""

from collections.abc import Mapping, Sequence
from typing import Any

from contextpilot.errors import UserError
from contextpilot.messages import Message, ToolCall
from contextpilot.rendering.calls import ParsedTurn, parse_turn
from contextpilot.rendering.codec import Codec
from contextpilot.rendering.template import OPENING, ChatTemplate, Tools

_PROBE_CALL = ToolCall("contextpilot_probe", {"keyword": "a word"})


class TemplateError(UserError):
    """The chat template cannot carry the agent's tools, calls or results."""


class Renderer:
    def __init__(
        self, tokenizer: Any, tool_schemas: Sequence[dict[str, Any]], arguments: Mapping[str, Any] | None = None
    ) -> None:
        """Wrap a transformers tokenizer that has a chat template. `arguments` are the template's variables."""
        self.tokenizer = tokenizer
        self.codec = Codec(tokenizer.backend_tokenizer)
        self.tool_schemas = tool_schemas
        self._template = ChatTemplate(tokenizer, self.codec, tool_schemas, arguments or {})
        # A lone turn is rendered after a placeholder opening, which lists the tools only if they may affect the turn.
        self._opening_tools: Tools = () if self._template.is_incremental else None
        self._opening = self._template.text(OPENING, tools=self._opening_tools)
        self._end = self._find_end_token()
        self.end_id = self.codec.control_ids[self._end]
        self.stop_ids = tuple(sorted({self.end_id, tokenizer.eos_token_id} - {None}))
        # Some reasoning templates open the think block themselves.
        self._turn_prefix = "<think>" if self._opening.rstrip().endswith("<think>") else ""

    def render(self, messages: Sequence[Message], tools: Tools = None) -> list[int]:
        """Return the prompt's token ids, up to where the model writes."""
        return self._template.prompt_ids(messages, tools)

    def join(self, sampled: Sequence[int], results: Sequence[Message]) -> list[int]:
        """Return the tokens between a sampled turn and the next: the turn's end, its results, the next header."""
        closing = [] if sampled and sampled[-1] == self.end_id else [self.end_id]
        after_turn = self._text_after_call(results).partition(self._end)[2]
        return closing + self.codec.encode(after_turn)

    def encode_turn(self, turn: Message) -> list[int]:
        """Return the tokens that a model would sample to produce `turn`, end token included."""
        text = self._template.text((*OPENING, turn), prompt=False, tools=self._opening_tools)
        if not text.startswith(self._opening):
            raise TemplateError("it opens a stored turn and a new turn differently")
        body, end, _ = text.removeprefix(self._opening).rpartition(self._end)
        return self.codec.encode(body + end)

    def call_opening(self, tool: str | None = None) -> list[int]:
        """Return the tokens with which a turn goes straight into a call: of any tool, or of this one."""
        turn = self.encode_turn(Message("assistant", calls=(ToolCall(tool, {}) if tool else _PROBE_CALL,)))
        mark = f'"{tool}"' if tool else "<tool_call>"
        return next(turn[:end] for end in range(len(turn)) if mark in self.codec.decode(turn[:end]))

    def parse(self, sampled: Sequence[int]) -> ParsedTurn:
        body = sampled[:-1] if sampled and sampled[-1] in self.stop_ids else sampled
        return parse_turn(self._turn_prefix + self.codec.decode(body))

    def _text_after_call(self, results: Sequence[Message]) -> str:
        """Render a placeholder turn with these results, and return what follows the name in its first call."""
        turn = Message("assistant", calls=(_PROBE_CALL,) * len(results))
        text = self._template.text((*OPENING, turn, *results), tools=self._opening_tools)
        return text.partition(_PROBE_CALL.name)[2]

    def _find_end_token(self) -> str:
        after_call = self._text_after_call([Message("tool", "{}")]).partition("</tool_call>")[2]
        token_ids = self.codec.encode(after_call.lstrip())
        for text, token_id in self.codec.control_ids.items():
            if token_ids[:1] == [token_id]:
                return text
        raise TemplateError("it does not render a call as a <tool_call> block followed by an end token")

    def check_template(self) -> None:
        """Raise `TemplateError` unless the template shows the tools and results, and its calls can be read back."""
        opening = self._template.text(OPENING)
        if not all(schema["function"]["name"] in opening for schema in self.tool_schemas):
            raise TemplateError("it does not list the tools")
        if self.parse(self.encode_turn(Message("assistant", calls=(_PROBE_CALL,)))).message.calls != (_PROBE_CALL,):
            raise TemplateError("its <tool_call> blocks do not hold JSON with `name` and `arguments`")
        if "probe result" not in self._text_after_call([Message("tool", "probe result")]):
            raise TemplateError("it does not render tool results")
