"""The sampled turns of a row: which of their tokens carry loss, and how long they are."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from statistics import fmean
from typing import NamedTuple


class TurnLength(NamedTuple):
    length: int
    """Tokens up to and including the end token."""
    cut_off: bool


def close_turns(
    token_ids: Sequence[int], sampled: Sequence[int], end_ids: Collection[int]
) -> tuple[list[int], list[TurnLength]]:
    """The loss mask and each turn's length. A turn is a run of ones in `sampled`; it has no loss after its end."""
    mask, completions, start = [0] * len(sampled), [], 0
    for is_turn, run in groupby(sampled):
        stop = start + len(list(run))
        if is_turn:
            end = next((index + 1 for index in range(start, stop) if token_ids[index] in end_ids), None)
            length = (end or stop) - start
            mask[start : start + length] = [1] * length
            completions.append(TurnLength(length, cut_off=end is None))
        start = stop
    return mask, completions


def length_statistics(name: str, lengths: Iterable[int]) -> dict[str, float]:
    found = list(lengths)
    return {f"{name}/mean": fmean(found), f"{name}/min": min(found), f"{name}/max": max(found)}


def completion_statistics(completions: Sequence[Sequence[int]]) -> dict[str, float]:
    """Length metrics of turns. Each is a `TurnLength`, or the plain pair that it becomes between processes."""
    lengths, cut_off = zip(*completions, strict=True)
    return length_statistics("completion_length", lengths) | {"completion_length/cut_off": fmean(cut_off)}
