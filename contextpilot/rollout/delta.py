"""Stores a prompt as its difference from the tokens before it, so that a tree grows only with what is new."""

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

_BLOCK = 8
# A long prompt is looked up by a sample of its blocks. A match grows back from there, so only short ones are missed.
_MOST_BLOCKS = 256


class Span(BaseModel):
    """`earlier[start:stop]`, then `new`."""

    model_config = ConfigDict(frozen=True)

    start: int = 0
    stop: int = 0
    new: tuple[int, ...] = ()


def apply_delta(earlier: Sequence[int], delta: Sequence[Span]) -> list[int]:
    token_ids: list[int] = []
    for span in delta:
        token_ids += earlier[span.start : span.stop]
        token_ids += span.new
    return token_ids


def find_delta(earlier: Sequence[int], token_ids: Sequence[int]) -> tuple[Span, ...]:
    """Returns spans that rebuild `token_ids` from `earlier`. It takes linear time, where difflib is quadratic."""
    old, new = tuple(earlier), tuple(token_ids)
    start, stop = 0, _match_length(old, 0, new, 0)
    if stop == len(old):
        return (Span(stop=stop, new=new[stop:]),)
    blocks = _unique_blocks(old, stop)
    spans: list[Span] = []
    position = new_from = stop
    while position < len(new):
        found = blocks.get(new[position : position + _BLOCK])
        if found is None:
            position += 1
            continue
        while position > new_from and found > 0 and old[found - 1] == new[position - 1]:
            position, found = position - 1, found - 1
        spans.append(Span(start=start, stop=stop, new=new[new_from:position]))
        start, stop = found, found + _match_length(old, found, new, position)
        position = new_from = position + stop - start
    return (*spans, Span(start=start, stop=stop, new=new[new_from:]))


def _unique_blocks(old: tuple[int, ...], first: int) -> dict[tuple[int, ...], int | None]:
    """Where each block is, or None if it repeats: turns look alike, and matching the wrong one costs a span a turn."""
    blocks: dict[tuple[int, ...], int | None] = {}
    for at in range(first, len(old) - _BLOCK + 1, max(_BLOCK, (len(old) - first) // _MOST_BLOCKS)):
        block = old[at : at + _BLOCK]
        blocks[block] = None if block in blocks else at
    return blocks


def _match_length(old: tuple[int, ...], old_at: int, new: tuple[int, ...], new_at: int) -> int:
    """The length of the common prefix from these two positions. Comparing slices is faster than single tokens."""
    limit = min(len(old) - old_at, len(new) - new_at)
    length = 0
    for stride in (512, 64, 8, 1):
        while length + stride <= limit:
            end = length + stride
            if old[old_at + length : old_at + end] != new[new_at + length : new_at + end]:
                break
            length = end
    return length
