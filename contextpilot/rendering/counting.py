"""A renderer for a policy that reads messages. No model sees its tokens, so any tokenizer will do."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from tokenizers import Tokenizer

from contextpilot.errors import UserError
from contextpilot.files import read_text
from contextpilot.rendering.loading import CHATML_TEMPLATE_FILE, load_tokenizer
from contextpilot.rendering.renderer import Renderer

_CONTROLS = ["<|im_start|>", "<|im_end|>"]


class _ChatMLTokenizer:
    """What `Renderer` needs of a transformers tokenizer, without the seconds that importing that library takes."""

    eos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.backend_tokenizer = Tokenizer.from_str(json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []}))
        self.backend_tokenizer.add_special_tokens(_CONTROLS)
        environment = jinja2.Environment()
        environment.filters["tojson"] = json.JSONEncoder(ensure_ascii=False).encode
        self.chat_template = read_text(CHATML_TEMPLATE_FILE, "the chat template")
        self._template = environment.from_string(self.chat_template)

    def apply_chat_template(self, messages: Sequence[dict[str, Any]], **variables: Any) -> str:
        return self._template.render(messages=messages, **variables)


def load_counting_renderer(path: Path, tool_schemas: Sequence[dict[str, Any]]) -> Renderer:
    """Load a renderer from a tokenizer's folder or tokenizer.json, with our ChatML template in place of its own.

    Its tokens are never read back, so the tokenizer may lose case or spaces.
    """
    file = path if path.is_file() else path / "tokenizer.json"
    if not file.is_file():
        return Renderer(_ChatMLTokenizer(load_tokenizer(path).backend_tokenizer), tool_schemas)
    try:
        tokenizer = Tokenizer.from_file(str(file))
        # A vocabulary with no token for the unknown fails only when it meets it.
        tokenizer.encode("A word, \u8a9e and \U0001f9ed.")
    except Exception as error:  # The tokenizers library has no narrower type for a damaged file.
        raise UserError(f"Cannot load a tokenizer from {file}: {error}.") from error
    return Renderer(_ChatMLTokenizer(tokenizer), tool_schemas)
