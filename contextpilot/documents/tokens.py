"""The character offsets of a text's tokens."""

from collections.abc import Iterator
from functools import lru_cache

from tokenizers import Tokenizer

Offsets = tuple[int, int]

# Tokenizing a long document in one call would take gigabytes.
_BLOCK_CHARS = 1 << 16


def token_spans(text: str, tokenizer: Tokenizer) -> Iterator[Offsets]:
    """Yield each token's start and end. Byte-level tokens that share a character overlap."""
    tokenizer = _for_plain_text(tokenizer)
    start = 0
    while start < len(text):
        end = _block_end(text, start)
        # `encode` would hold the GIL, and so stall the event loop from another thread.
        (encoding,) = tokenizer.encode_batch([text[start:end]], add_special_tokens=False)
        for left, right in encoding.offsets:
            yield start + left, start + right
        start = end


def _block_end(text: str, start: int) -> int:
    limit = start + _BLOCK_CHARS
    if limit >= len(text):
        return len(text)
    # Tokenizers split before white space anyway, so a cut there leaves the count as it is.
    for space in " \n":
        position = text.rfind(space, start + 1, limit)
        if position != -1:
            return position
    return limit


@lru_cache(maxsize=4)
def _for_plain_text(tokenizer: Tokenizer) -> Tokenizer:
    """Copy a tokenizer so that it never truncates or pads, and reads `<|im_end|>` as text."""
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.no_truncation()
    copy.no_padding()
    copy.encode_special_tokens = True
    return copy
