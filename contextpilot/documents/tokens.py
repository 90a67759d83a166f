"""Where a text's tokens lie, found a block at a time: a whole long document would take gigabytes."""

from collections.abc import Iterator
from functools import lru_cache

from tokenizers import Tokenizer

Span = tuple[int, int]

_BLOCK_CHARS = 1 << 16


def token_spans(text: str, tokenizer: Tokenizer) -> Iterator[Span]:
    """Each token's character span. Byte-level tokens that share a character have overlapping spans."""
    plain = _for_plain_text(tokenizer)
    start = 0
    while start < len(text):
        end = _block_end(text, start)
        # `encode` would hold the GIL, and so stall the event loop from another thread.
        (encoding,) = plain.encode_batch([text[start:end]], add_special_tokens=False)
        yield from [(start + left, start + right) for left, right in encoding.offsets]
        start = end


def _block_end(text: str, start: int) -> int:
    limit = start + _BLOCK_CHARS
    if limit >= len(text):
        return len(text)
    # Tokenizers split before white space anyway, so a cut there leaves the count as it is.
    for space in " \n":
        if (found := text.rfind(space, start + 1, limit)) != -1:
            return found
    return limit


@lru_cache(maxsize=4)
def _for_plain_text(tokenizer: Tokenizer) -> Tokenizer:
    """A private copy that never truncates or pads, and reads `<|im_end|>` in a document as text."""
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.no_truncation()
    copy.no_padding()
    copy.encode_special_tokens = True
    return copy
