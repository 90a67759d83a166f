"""Where a text's tokens lie, found a block at a time: a whole long document would take gigabytes."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

from tokenizers import Tokenizer

from contextpilot.spaces import split_at_spaces, splits_at_spaces

Span = tuple[int, int]

_BLOCK_CHARS = 1 << 16
# Not a count of words: in a script with few spaces, one may be a whole paragraph.
_KNOWN_CHARS = 500_000


def token_spans(text: str, tokenizer: Tokenizer) -> Iterator[Span]:
    """Each token's character span. Byte-level tokens that share a character have overlapping spans."""
    plain, by_words = _for_plain_text(tokenizer)
    known: dict[str, list[Span]] = {}
    start = known_chars = 0
    while start < len(text):
        end = _block_end(text, start)
        first, *words = split_at_spaces(text[start:end]) if by_words else [text[start:end]]
        if known_chars > _KNOWN_CHARS:
            known, known_chars = {}, 0
        new = list(set(words).difference(known))
        known_chars += sum(map(len, new))
        # `encode` would hold the GIL, and so stall the event loop from another thread.
        opening, *encodings = plain.encode_batch([first, *(" " + word for word in new)], add_special_tokens=False)
        known.update((word, encoding.offsets) for word, encoding in zip(new, encodings, strict=True))
        yield from [(start + left, start + right) for left, right in opening.offsets]
        starts = accumulate((len(word) + 1 for word in words), initial=start + len(first))
        yield from [
            (at + left, at + right) for word, at in zip(words, starts, strict=False) for left, right in known[word]
        ]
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
def _for_plain_text(tokenizer: Tokenizer) -> tuple[Tokenizer, bool]:
    """A private copy that never truncates or pads, and reads `<|im_end|>` as text; and if it may go word by word."""
    saved = tokenizer.to_str()
    copy, spec = Tokenizer.from_str(saved), json.loads(saved)
    copy.no_truncation()
    copy.no_padding()
    copy.encode_special_tokens = True
    return copy, splits_at_spaces(spec) and not spec["added_tokens"] and not spec["post_processor"]
