"""Messages to text through the model's chat template."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from contextpilot.messages import Message
from contextpilot.rendering.codec import Codec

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
    "ours": "f033233a604ab435",
}


class ChatTemplate:
    def __init__(
        self, tokenizer: Any, codec: Codec, tool_schemas: Sequence[dict[str, Any]], arguments: Mapping[str, Any]
    ) -> None:
        self.codec = codec
        self._tokenizer = tokenizer
        self._tool_schemas = tool_schemas
        self._arguments = dict(arguments)
        digest = hashlib.sha256(str(tokenizer.chat_template).strip().encode()).hexdigest()[:16]
        # Tokens could merge across the seam between two parts, unless a control token stands there.
        self.is_incremental = digest in INCREMENTAL_TEMPLATES.values() and "<|im_start|>" in codec.control_ids

    def text(self, messages: Sequence[Message], *, prompt: bool = True, tools: Tools = None) -> str:
        """Render messages. With `prompt`, the text ends with the header of the model's next turn."""
        return self._tokenizer.apply_chat_template(
            [self.codec.guard(as_dict(message)) for message in messages],
            tools=self.codec.guard(self._tool_schemas if tools is None else tools) or None,
            add_generation_prompt=prompt,
            tokenize=False,
            **self._arguments,
        )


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
