"""The passes on torch and transformers alone, so that they run on a GPU with no verl: `run.py --device cuda`.

The baseline scores each row by itself, with logits only where it is trained. Rows are random forks of each other.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from benchmarks.gpu_check import Scorer, in_packs, make_rows, measured, row_by_row
from benchmarks.speed.model import VOCABULARY, describe, make_model
from benchmarks.speed.timing import interleaved, ratio
from contextpilot.packing.attention import NAME
from contextpilot.packing.passes import PassPlan, Savings
from contextpilot.packing.prefixes import Order, TokenRow

# The model's width, heads and head size; a query's rows, and the longest. On a GPU that is a quarter of 8B's sizes.
_SIZES = {"cuda": ((1024, 8, 128), 32, 7012), "cpu": ((32, 1, 32), 2, 64)}
_HAS_SIGNAL = (False, True, True, False, True, True, False, True, True, True)
_FORWARD_MULTIPLE = 4  # As `scoring.forward_multiple`, whose module needs pydantic.
_EXACT = Savings(old_of_silent_rows=True, old_of_first_step=True)
_FAST = Savings(silent_rows=True, old_pass=True)


def measure(repeats: int, device: str = "cpu") -> dict[str, Any]:
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("--device cuda needs a GPU, and torch sees none.")
    shape, count, longest = _SIZES[device]
    model = make_model(*shape, attention=NAME).to(device, torch.bfloat16 if device == "cuda" else torch.float32)
    model.train().gradient_checkpointing_enable({"use_reentrant": False})
    queries = [make_rows(count, longest, VOCABULARY, seed) for seed in range(len(_HAS_SIGNAL))]
    rows = [row for query in queries for row in query]
    has_signal = [signal for signal in _HAS_SIGNAL for _ in range(count)]

    def side(savings: Savings, forward: Scorer, update: Scorer, *, reference: bool) -> Any:
        plan = PassPlan(has_signal, [len(row.trained) for row in rows], len(queries), savings)
        return partial(measured, partial(_passes, rows, plan, forward, update, reference), device)

    by_row = (partial(row_by_row, model),) * 2
    packed = (partial(in_packs, model, _FORWARD_MULTIPLE * longest), partial(in_packs, model, longest))
    sides = {
        "stock": side(Savings(), *by_row, reference=True),
        "tuned": side(Savings(old_pass=True), *by_row, reference=False),
        "exact": side(_EXACT, *packed, reference=True),
        "fast": side(_FAST, *packed, reference=False),
    }
    if device == "cuda":
        for name in ("stock", "exact"):
            sides[name]()  # Builds the kernels.
    results = interleaved(sides, repeats)
    times, peaks = ({name: [pair[at] for pair in found] for name, found in results.items()} for at in (0, 1))
    distinct = sum(Order.of([row.token_ids for row in query]).distinct_tokens() for query in queries)
    lengths = [len(row.token_ids) for row in rows]
    details = {"device": device, "baseline": "row by row", "model": describe(model.config, lengths)}
    memory = {"update_memory_ratio": ratio(peaks["exact"], peaks["stock"])} if device == "cuda" else {}
    return memory | {
        "update_speedup": ratio(times["stock"], times["exact"]) | details,
        "update_bound": ratio([sum(lengths)], [distinct]),
        "fast_update_speedup": ratio(times["stock"], times["fast"]),
        "fast_over_tuned_verl": ratio(times["tuned"], times["fast"]),
    }


def _passes(rows: Sequence[TokenRow], plan: PassPlan, forward: Scorer, update: Scorer, reference: bool) -> None:
    with torch.no_grad():
        for chosen in filter(None, (plan.old, plan.update if reference else [])):
            list(forward([rows[row] for row in chosen]))
    for chosen in filter(None, plan.by_step):
        for logprobs in update([rows[row] for row in chosen]):
            logprobs.sum().backward()
