"""The tokens that 8 ranks compute in a step of the GPU recipe. These are counts, and `contextpilot plan` uses them."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarks.speed.model import VOCABULARY
from benchmarks.speed.workload import prepare, token_counts, trees
from contextpilot.packing.prefixes import Order, cut_evenly, cut_packs
from contextpilot.rollout.rows import build_rows
from contextpilot.settings import ScoringSettings
from contextpilot.training.ranks.batching import lay_out

_SCALE, _QUERIES, _RANKS = 1 / 4, 16, 8


def measure(_repeats: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        workload = prepare(Path(folder), _SCALE, VOCABULARY, _QUERIES)
        queries = trees(workload)
        keys_last = workload.settings.agent.model_copy(update={"memory_layout": "last"})
        few = replace(workload, tasks=workload.tasks[:4])
        with_keys_last = token_counts(trees(few, workload.settings.model_copy(update={"agent": keys_last})))
    rows: list[torch.Tensor] = []
    shared: list[int] = []
    by_query = []
    for tree in queries:
        its_rows = [torch.tensor(row.prompt + row.response) for row in build_rows(tree)]
        order = Order.of(its_rows)
        by_query.append(range(len(rows), len(rows) + len(its_rows)))
        rows += [its_rows[row] for row in order.rows]
        shared += order.shared

    counts, longest_row = token_counts(queries), workload.settings.limits.longest_row(False)

    def share(by_step: Sequence[Sequence[int]], budget: int) -> float:
        return round(lockstep_tokens(by_step, rows, shared, _RANKS, budget) / counts["row_tokens"], 3)

    figures = {
        "mean_row_over_longest": round(counts["row_tokens"] / counts["rows"] / longest_row, 3),
        "distinct_share": round(counts["distinct_tokens"] / counts["row_tokens"], 3),
        "distinct_share_with_keys_last": round(with_keys_last["distinct_tokens"] / with_keys_last["row_tokens"], 3),
        "update_share": share(by_query, longest_row),
        "update_share_at_twice_the_budget": share(by_query, 2 * longest_row),
        "forward_share": share([range(len(rows))], ScoringSettings().forward_multiple * longest_row),
    }
    return {"tokens_on_8_ranks": counts | figures}


def lockstep_tokens(
    by_step: Sequence[Sequence[int]], rows: Sequence[torch.Tensor], shared: Sequence[int], ranks: int, budget: int
) -> int:
    """The tokens of all packs, where each counts as the largest of those that the ranks compute together."""
    dealt = torch.tensor(lay_out(by_step, list(map(len, rows)), ranks, shared)).view(ranks, len(by_step), -1)
    padding, total = torch.empty(0, dtype=torch.long), 0
    for shares in dealt.transpose(0, 1).tolist():
        orders = [Order.of([rows[row] if row < len(rows) else padding for row in share]) for share in shares]
        count = max(len(cut_packs(order, budget)) for order in orders)
        sizes = [
            [order.distinct_tokens(pack.start, pack.stop) for pack in cut_evenly(order, budget, count)]
            for order in orders
        ]
        total += ranks * sum(map(max, zip(*sizes, strict=True)))
    return total
