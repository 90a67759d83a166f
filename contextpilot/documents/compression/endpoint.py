"""Compression by a chat model behind an OpenAI-compatible server."""

import asyncio
import json
import re
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from contextpilot.clients.endpoint import Endpoint
from contextpilot.clients.retry import TryAgain
from contextpilot.documents.compression.pieces import Pieces
from contextpilot.errors import UserError
from contextpilot.files import CONFIG_DIR, read_text
from contextpilot.settings.services import CompressionSettings

_LIMIT_SLOT = "{words}"
_REASONING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)
_JSON_STRING = TypeAdapter(str)


class EndpointCompressor:
    def __init__(self, endpoint: Endpoint, settings: CompressionSettings) -> None:
        self._endpoint = endpoint
        self._settings = settings
        self._prompt: str | None = None

    async def compress(self, text: str, percent: float) -> str:
        pieces = await asyncio.to_thread(Pieces, text)
        budget = pieces.budget(percent)
        if budget >= len(pieces):
            return text
        self._prompt = self._prompt or await asyncio.to_thread(_load_prompt, self._settings.prompt_file)
        messages = [
            {"role": "system", "content": self._prompt.replace(_LIMIT_SLOT, str(budget))},
            # With `<` escaped, the server's tokenizer finds no control token in the text.
            {"role": "user", "content": json.dumps(text, ensure_ascii=False).replace("<", "\\u003c")},
        ]
        reply = await self._endpoint.chat(messages, _read_reply, accept_cut_off=True, **self._settings.options)
        return await asyncio.to_thread(_first_words, reply, budget)

    async def check(self) -> None:
        await self.compress("The lighthouse on the northern cape was lit for the first time in May 1901.", 50)

    async def aclose(self) -> None:
        await self._endpoint.aclose()


def _load_prompt(file: str | None) -> str:
    path = file or CONFIG_DIR / "compression_prompt.txt"
    prompt = read_text(path, "the compression prompt")
    if _LIMIT_SLOT not in prompt:
        raise UserError(f"The compression prompt {path} must hold {_LIMIT_SLOT}, where the word limit goes.")
    return prompt


def _read_reply(reply: str) -> str:
    text = _REASONING.sub("", reply)
    # Some models answer in the form that they were given.
    with suppress(ValidationError):
        text = _JSON_STRING.validate_json(text)
    if not text.strip():
        raise TryAgain("the reply has no text")
    return text


def _first_words(text: str, budget: int) -> str:
    """Cut a reply to the budget, which models overrun, and shrink its white space, which costs tokens too."""
    pieces = Pieces("\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip()))
    return pieces.join(range(min(budget, len(pieces))))
