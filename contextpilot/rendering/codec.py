"""Text to token ids and back, keeping text that looks like a control token apart from the token itself."""

import json
import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from tokenizers import Tokenizer

from contextpilot.rendering.piece_cache import PieceCache
from contextpilot.rendering.word_cache import WordCache
from contextpilot.spaces import splits_at_spaces

# Unicode noncharacters. A guard inside a control string hides it from templates, the parser and `encode`.
_GUARD, _LITERAL = "\ufdd0", "\ufdd1"
_GUARDS = re.compile(f"{_GUARD}({_LITERAL})?")
# Chat templates search message text for these, whether or not the tokenizer has them as tokens.
_TEMPLATE_MARKERS = ("<think>", "</think>", "<tool_response>", "</tool_response>")


def _any_of(strings: Sequence[str]) -> re.Pattern[str]:
    return re.compile("(" + "|".join(map(re.escape, sorted(strings, key=len, reverse=True))) + ")")


def escape_guards(text: str) -> str:
    """For text that `unguard` is to give back as it is."""
    return text.replace(_GUARD, _GUARD + _LITERAL)


def _guard(text: str, pattern: re.Pattern[str]) -> str:
    if _GUARD not in text and not pattern.search(text):
        return text
    return pattern.sub(lambda match: match[0][0] + _GUARD + match[0][1:], escape_guards(text))


def unguard(text: str) -> str:
    return _GUARDS.sub(lambda match: _GUARD if match[1] else "", text) if _GUARD in text else text


class Codec:
    def __init__(self, tokenizer: Tokenizer) -> None:
        spec = json.loads(tokenizer.to_str())
        self.control_ids: dict[str, int] = {token["content"]: token["id"] for token in spec["added_tokens"]}
        self.plain = Tokenizer.from_str(
            json.dumps(spec | {"added_tokens": [], "post_processor": None, "padding": None, "truncation": None})
        )
        """Knows no control token, so it is the one for documents."""
        self._control_texts = {token_id: text for text, token_id in self.control_ids.items()}
        self._controls = _any_of(list(self.control_ids))
        self._controls_and_markers = _any_of([*self.control_ids, *_TEMPLATE_MARKERS])
        self._pieces = PieceCache()
        self._words = WordCache(self.plain) if splits_at_spaces(spec) else None

    def guard(self, value: Any) -> Any:
        """Make every string in a JSON value safe to hand to a chat template."""
        if isinstance(value, str):
            return _guard(value, self._controls_and_markers)
        if isinstance(value, dict):
            return {self.guard(key): self.guard(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.guard(item) for item in value]
        return value

    def encode(self, rendered: str) -> list[int]:
        """Tokenize a template's output: its own control strings become control tokens, guarded ones stay text."""
        token_ids: list[int] = []
        for position, piece in enumerate(self._controls.split(rendered)):
            if position % 2:
                token_ids.append(self.control_ids[piece])
            elif piece:
                token_ids += self._pieces.get(piece, self._encode_piece)
        return token_ids

    def _encode_piece(self, piece: str) -> Sequence[int]:
        text = unguard(piece)
        return self._words.encode(text) if self._words else self.plain.encode(text).ids

    def starts_with_control(self, rendered: str) -> bool:
        return bool(self._controls.match(rendered))

    def decode(self, token_ids: Sequence[int]) -> str:
        """The inverse of `encode`: a control string spelt out in ordinary tokens comes back guarded."""
        pieces: list[str] = []
        for is_control, run in groupby(token_ids, self._control_texts.__contains__):
            if is_control:
                pieces += (self._control_texts[token_id] for token_id in run)
            else:
                pieces.append(_guard(self.plain.decode(list(run)), self._controls))
        return "".join(pieces)

    def count(self, text: str) -> int:
        return len(self._pieces.get(escape_guards(text), self._encode_piece))
