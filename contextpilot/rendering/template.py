"""Messages to text through the model's own chat template."""

from collections.abc import Mapping, Sequence
from typing import Any

from contextpilot.messages import Message
from contextpilot.rendering.codec import Codec

Tools = Sequence[dict[str, Any]] | None

OPENING = (Message("system", "Use the tools."), Message("user", "What does the text say?"))
"""Made up, for a turn that is rendered alone."""


class Template:
    def __init__(
        self, tokenizer: Any, codec: Codec, tool_schemas: Sequence[dict[str, Any]], arguments: Mapping[str, Any]
    ) -> None:
        self.tokenizer = tokenizer
        self.codec = codec
        self.tool_schemas = tool_schemas
        self.guarded_tools = codec.guard(tool_schemas)
        self.arguments = dict(arguments)

    def text(self, messages: Sequence[Message], *, prompt: bool = True, tools: Tools = None) -> str:
        """With `prompt` it ends where the model writes. `tools` are shown in place of our own."""
        return self.tokenizer.apply_chat_template(
            [self.codec.guard(as_dict(message)) for message in messages],
            tools=(self.guarded_tools if tools is None else list(map(self._guarded_tool, tools))) or None,
            add_generation_prompt=prompt,
            tokenize=False,
            **self.arguments,
        )

    def _guarded_tool(self, schema: dict[str, Any]) -> dict[str, Any]:
        """With gating, every turn shows some of our own schemas, which are guarded already."""
        known = (guarded for own, guarded in zip(self.tool_schemas, self.guarded_tools, strict=True) if own is schema)
        return next(known, None) or self.codec.guard(schema)


def as_dict(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.reasoning:
        fields["reasoning_content"] = message.reasoning
    if message.calls:
        fields["tool_calls"] = [
            {"type": "function", "function": {"name": call.name, "arguments": call.arguments}} for call in message.calls
        ]
    return fields
