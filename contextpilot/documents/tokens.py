"""Where a text's tokens lie, found a block at a time: a whole long document would take gigabytes."""

import json
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, count
from operator import add

from tokenizers import Tokenizer

from contextpilot.spaces import split_at_spaces, splits_at_spaces

Span = tuple[int, int]

_BLOCK_CHARS = 1 << 16
# Not a count of words: in a script with few spaces, one may be a whole paragraph.
_KNOWN_CHARS = 500_000


def token_spans(text: str, tokenizer: Tokenizer) -> Iterator[Span]:
    """Each token's character span. Byte-level tokens that share a character have overlapping spans."""
    for starts, words in _blocks(text, tokenizer):
        yield from [(at + left, at + right) for at, spans in zip(starts, words, strict=True) for left, right in spans]


class TokenSpans:
    """The same spans by number, for a reader who moves forward and asks for few of them."""

    def __init__(self, text: str, tokenizer: Tokenizer) -> None:
        self._blocks = _blocks(text, tokenizer)
        self._starts: list[int] = []
        self._spans: list[list[Span]] = []
        self._tokens_before = [0]

    def count(self, first: int, most: int) -> int:
        """How many tokens there are from `first` on, up to `most`. Only those may be asked for after this."""
        while self._tokens_before[-1] < first + most and (block := next(self._blocks, None)):
            passed = bisect_right(self._tokens_before, first) - 1
            del self._starts[:passed], self._spans[:passed], self._tokens_before[:passed]
            self._starts += block[0]
            self._spans += block[1]
            self._tokens_before += accumulate(map(len, block[1]), initial=self._tokens_before.pop())
        return min(most, self._tokens_before[-1] - first)

    def __getitem__(self, token: int) -> Span:
        word = bisect_right(self._tokens_before, token) - 1
        left, right = self._spans[word][token - self._tokens_before[word]]
        return self._starts[word] + left, self._starts[word] + right


def _blocks(text: str, tokenizer: Tokenizer) -> Iterator[tuple[list[int], list[list[Span]]]]:
    """Where each word starts, and its tokens' spans from there. For some tokenizers a whole block is one word."""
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
        ends = map(add, accumulate(map(len, words), initial=len(first)), count(start))  # One more for each space.
        yield [start, *ends][:-1], [opening.offsets, *map(known.__getitem__, words)]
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
