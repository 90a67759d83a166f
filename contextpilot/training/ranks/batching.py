"""Lays a batch out for a fixed number of optimizer steps, such that padding weighs nothing."""

from collections.abc import Sequence
from itertools import accumulate, count, islice, pairwise

# How much more than its share of tokens a rank may take, so that a query stays whole.
_SLACK = 0.1


def lay_out(
    by_step: Sequence[Sequence[int]],
    lengths: Sequence[int],
    ranks: int,
    shared: Sequence[int] | None = None,
    multiple: int = 1,
) -> list[int]:
    """Order each optimizer step's rows as verl deals them: a block for each rank, and in it a block for each step.

    Indices from `len(lengths)` up are padding, which also fills each block to a `multiple` of rows.
    For packs, `shared` has the tokens that each row shares with the one before it, and 0 where a query begins.
    """
    shares = [
        _by_row_tokens(rows, lengths, ranks) if shared is None else _by_distinct_tokens(rows, lengths, shared, ranks)
        for rows in by_step
    ]
    slots = max(1, *(len(share) for step in shares for share in step))
    slots += -slots % multiple
    padding = count(len(lengths))
    order: list[int] = []
    for rank in range(ranks):
        for step in shares:
            order += step[rank]
            order += islice(padding, slots - len(step[rank]))
    return order


def _by_row_tokens(rows: Sequence[int], lengths: Sequence[int], ranks: int) -> Sequence[Sequence[int]]:
    """Give each row, longest first, to the rank that has the fewest tokens so far."""
    shares: list[list[int]] = [[] for _ in range(ranks)]
    for row in sorted(rows, key=lambda row: -lengths[row]):
        open_shares = (share for share in shares if len(share) * ranks < len(rows))
        min(open_shares, key=lambda share: sum(lengths[other] for other in share)).append(row)
    return shares


def _by_distinct_tokens(
    rows: Sequence[int], lengths: Sequence[int], shared: Sequence[int], ranks: int
) -> Sequence[Sequence[int]]:
    """Give each rank a run of neighbours. A cut within a query costs the prefix that both sides then compute."""
    # Across rows that are left out, two rows share what all the neighbours between them do.
    repeated = [0, *(min(shared[previous + 1 : row + 1]) for previous, row in pairwise(rows)), 0]
    before = list(accumulate((lengths[row] - tokens for row, tokens in zip(rows, repeated, strict=False)), initial=0))
    cuts = [0]
    for left in range(ranks, 1, -1):
        start = cuts[-1]
        fair = (before[-1] - before[start]) / left
        misses = {cut: abs(before[cut] - before[start] - fair) for cut in range(start, len(rows) + 1)}
        between_queries = [cut for cut, miss in misses.items() if not repeated[cut] and miss <= _SLACK * fair]
        cuts.append(min(between_queries or misses, key=lambda cut: misses[cut] + repeated[cut] / 2))
    return [rows[start:stop] for start, stop in pairwise([*cuts, len(rows)])]
