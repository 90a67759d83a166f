"""Cut a document into chunks that, joined, give it back."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from tokenizers import Tokenizer

from contextpilot.documents.boundaries import LINE_END, PARAGRAPH_END, SENTENCE_END, WORD_END, splits_character
from contextpilot.documents.headings import find_headings
from contextpilot.documents.tokens import Offsets, token_spans

# Characters around the window, so that a sentence or paragraph end on its edge is seen whole.
_MARGIN = 16


@dataclass(frozen=True)
class Chunk:
    """A piece of a document. `start_pos` and `end_pos` are token offsets, the end excluded."""

    chunk_id: int
    content: str
    start_pos: int
    end_pos: int
    section_hint: str
    """The latest heading in or before the chunk; "" when there is none."""


def split_into_chunks(text: str, tokenizer: Tokenizer, chunk_tokens: int, slack: float = 0.1) -> tuple[Chunk, ...]:
    """Cut `text` into chunks. Each may fall short by the share `slack`, to end with a paragraph or a sentence."""
    chunks: list[Chunk] = []
    headings = deque(find_headings(text))
    hint = ""
    start = position = 0
    for end, tokens in _cuts(text, token_spans(text, tokenizer), chunk_tokens, slack):
        while headings and headings[0][0] < end:
            _, hint = headings.popleft()
        chunks.append(Chunk(len(chunks), text[start:end], position, position + tokens, hint))
        start, position = end, position + tokens
    return tuple(chunks)


def _cuts(text: str, spans: Iterator[Offsets], size: int, slack: float) -> Iterator[tuple[int, int]]:
    """Yield, for each chunk, the character at which it ends and its number of tokens."""
    window = list(islice(spans, size + 1))
    limit = size
    while len(window) > limit:
        count = _tokens_to_take(text, window, limit, slack)
        if count:
            yield window[count - 1][1], count
            del window[:count]
            limit = size
        else:
            limit += 1  # One character alone has more tokens than a chunk holds.
        window += islice(spans, limit + 1 - len(window))
    if text:
        yield len(text), len(window)


def _tokens_to_take(text: str, window: list[Offsets], size: int, slack: float) -> int:
    """Find the best cut after at most `size` tokens of the window, or 0 if each would fall inside a code point."""

    def end_of(count: int) -> int:
        return window[count - 1][1]

    def between_code_points(count: int) -> bool:
        return window[0][0] < end_of(count) <= window[count][0] < len(text)

    def between_characters(count: int) -> bool:
        return between_code_points(count) and not splits_character(text, end_of(count))

    earliest = size - int(size * slack)
    low, high = max(0, end_of(earliest) - _MARGIN), end_of(size) + _MARGIN
    for boundary in (PARAGRAPH_END, SENTENCE_END, LINE_END, WORD_END):
        gaps: set[int] = set()
        for match in boundary.finditer(text, low, high):
            gaps.update(range(match.start("gap"), match.end() + 1))
        for count in range(size, earliest - 1, -1):
            if end_of(count) in gaps and between_characters(count):
                return count
    for allowed in (between_characters, between_code_points):
        for count in range(size, 0, -1):
            if allowed(count):
                return count
    return 0
