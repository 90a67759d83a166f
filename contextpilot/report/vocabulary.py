"""The bytes of each token, so that the page can decode a prompt, and mark it, without a tokenizer."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from tokenizers import Tokenizer, decoders

from contextpilot.errors import UserError

# A byte-level vocabulary spells a printable byte as itself, and the others, in order, from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = [byte for byte in range(0x100) if byte not in _PRINTABLE]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {chr(0x100 + index): byte for index, byte in enumerate(_OTHERS)}
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary:
    """The tokens of one tokenizer that a page uses. `name` is that of its part in the page."""

    def __init__(self, tokenizer: Tokenizer, name: str = "vocabulary") -> None:
        self.name, self._tokenizer = name, tokenizer
        self._is_byte_level = isinstance(tokenizer.decoder, decoders.ByteLevel)
        self._pieces: dict[int, bytes] = {}

    @classmethod
    def stored(cls, path: Path, name: str = "vocabulary") -> Self:
        content = path.read_bytes()
        try:
            return cls(Tokenizer.from_buffer(content), name)
        except Exception as error:  # The tokenizers library has no narrower type for a damaged file.
            raise UserError(f"Cannot load a tokenizer from {path}: it is not a whole tokenizer.") from error

    @classmethod
    def named(cls, name: str) -> Self:
        """Load a tokenizer.json, a folder or a Hub id."""
        from contextpilot.rendering.loading import load_tokenizer, locate_tokenizer

        path = locate_tokenizer(name)
        file = path if path.is_file() else path / "tokenizer.json"
        return cls.stored(file) if file.is_file() else cls(load_tokenizer(path).backend_tokenizer)

    def decode(self, token_ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(token_ids), skip_special_tokens=False)

    def fits(self, first_prompt: Sequence[int], question: str) -> bool:
        """Whether the decoded prompt has most words of its question, as it has with no other model's tokenizer."""
        words, text = set(re.findall(r"\w+", question.casefold())), self.decode(first_prompt).casefold()
        return not first_prompt or sum(word in text for word in words) >= 0.75 * len(words)

    def joined(self, token_ids: Sequence[int]) -> str:
        """The text as the page puts it together, token by token."""
        self.include(token_ids)
        return b"".join(self._pieces[token_id] for token_id in token_ids).decode(errors="replace")

    def include(self, *sequences: Sequence[int]) -> None:
        for token_id in set[int]().union(*sequences).difference(self._pieces):
            self._pieces[token_id] = self._piece(token_id)

    def for_page(self) -> dict[str, Any]:
        """The tokens that were included. A piece has one character for each byte."""
        return {
            "pieces": {token_id: piece.decode("latin-1") for token_id, piece in sorted(self._pieces.items())},
            "controls": dict.fromkeys(self._pieces.keys() & self._tokenizer.get_added_tokens_decoder(), True),
        }

    def _piece(self, token_id: int) -> bytes:
        token = self._tokenizer.id_to_token(token_id)
        if token is None:
            return b""  # A model's output layer may be wider than its vocabulary.
        if self._is_byte_level:
            return bytes(_BYTE_OF[symbol] for symbol in token) if _BYTE_OF.keys() >= set(token) else token.encode()
        if fallback := _FALLBACK_BYTE.fullmatch(token):
            return bytes.fromhex(fallback[1])
        # A decoder may treat a text's first token differently, so take what a second one adds.
        return self.decode([token_id] * 2)[len(self.decode([token_id])) :].encode()
