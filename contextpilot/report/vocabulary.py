"""The bytes of each token, so that the page can decode a prompt, and mark it, without a tokenizer."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from tokenizers import Tokenizer, decoders

from contextpilot.errors import UserError
from contextpilot.report.reading import Damaged, read_bytes

# A byte-level vocabulary spells a printable byte as itself, and the others, in order, from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted(set(range(0x100)).difference(_PRINTABLE)))
}
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._is_byte_level = isinstance(tokenizer.decoder, decoders.ByteLevel)
        self._pieces: dict[int, bytes] = {}

    @classmethod
    def stored(cls, path: Path) -> Self:
        content = read_bytes(path)
        try:
            return cls(Tokenizer.from_buffer(content))
        except Exception as error:  # The tokenizers library has no narrower type for a damaged file.
            raise Damaged("it is not a whole tokenizer") from error

    @classmethod
    def named(cls, name: str) -> Self:
        """`name` is a tokenizer.json, a folder or a Hub id."""
        from contextpilot.rendering.loading import load_tokenizer, locate_tokenizer

        path = locate_tokenizer(name)
        file = path if path.is_file() else path / "tokenizer.json"
        try:
            return cls.stored(file) if file.is_file() else cls(load_tokenizer(path).backend_tokenizer)
        except Damaged as error:
            raise UserError(f"Cannot load a tokenizer from {file}: {error}.") from error

    def decode(self, token_ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(token_ids), skip_special_tokens=False)

    def joined(self, token_ids: Sequence[int]) -> str:
        """The text as the page puts it together."""
        self.include(set(token_ids))
        return b"".join(map(self._pieces.__getitem__, token_ids)).decode(errors="replace")

    def include(self, token_ids: set[int]) -> None:
        for token_id in token_ids.difference(self._pieces):
            self._pieces[token_id] = self._piece(token_id)

    def for_page(self) -> dict[str, Any]:
        """Only the tokens that were included. A piece has one character for each byte."""
        return {
            "pieces": {token_id: piece.decode("latin-1") for token_id, piece in sorted(self._pieces.items())},
            "controls": sorted(self._pieces.keys() & self._tokenizer.get_added_tokens_decoder()),
        }

    def _piece(self, token_id: int) -> bytes:
        token = self._tokenizer.id_to_token(token_id)
        if token is None:
            return b""  # A model's output layer may be wider than its vocabulary.
        if self._is_byte_level:
            return bytes(map(_BYTE_OF.__getitem__, token)) if _BYTE_OF.keys() >= set(token) else token.encode()
        if byte := _FALLBACK_BYTE.fullmatch(token):
            return bytes.fromhex(byte[1])
        # A decoder may treat a text's first token differently, so take what a second one adds.
        return self.decode([token_id] * 2)[len(self.decode([token_id])) :].encode()


def spells(prompt: str, question: str) -> bool:
    """Whether a decoded first prompt has most words of its question, as it has with no other model's tokenizer."""
    words = set(re.findall(r"\w+", question.casefold()))
    prompt = prompt.casefold()
    found = [word in prompt for word in words]
    return 4 * sum(found) >= 3 * len(found)
