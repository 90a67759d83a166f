"""The character offsets of a text's tokens."""

from collections.abc import Iterator

from tokenizers import Tokenizer

Offsets = tuple[int, int]

# Tokenizing a long document in one call would take gigabytes.
_BLOCK_CHARS = 1 << 16


def token_spans(text: str, tokenizer: Tokenizer) -> Iterator[Offsets]:
    """Yield each token's start and end, by a `Codec.plain`. Byte-level tokens that share a character overlap."""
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
