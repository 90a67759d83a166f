"""The passes on torch and transformers alone, so that they run on a GPU with no verl: `run.py --device cuda`.

The baseline stands in for verl: it lays rows end to end up to the same budgets, and shares nothing. Unlike verl, it
has logits only where a row is trained. Rows are random forks of each other.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch

from benchmarks.gpu_check import Scorer, in_packs, make_rows, measured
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

    def side(savings: Savings, scorers: Sequence[Scorer], *, reference: bool) -> Any:
        plan = PassPlan(has_signal, [len(row.trained) for row in rows], len(queries), savings)
        return partial(measured, partial(_passes, rows, plan, scorers, reference), device)

    budgets = (_FORWARD_MULTIPLE * longest, longest)
    by_row, packed = ([partial(scorer, model, budget) for budget in budgets] for scorer in (end_to_end, in_packs))
    sides = {
        "stock": side(Savings(), by_row, reference=True),
        "tuned": side(Savings(old_pass=True), by_row, reference=False),
        "exact": side(_EXACT, packed, reference=True),
        "fast": side(_FAST, packed, reference=False),
    }
    if device == "cuda":
        for name in ("stock", "exact"):
            sides[name]()  # Builds the kernels.
    results = interleaved(sides, repeats)
    times, peaks = ({name: [pair[at] for pair in found] for name, found in results.items()} for at in (0, 1))
    distinct = sum(Order.of([row.token_ids for row in query]).distinct_tokens() for query in queries)
    lengths = [len(row.token_ids) for row in rows]
    details = {"device": device, "baseline": "rows end to end", "model": describe(model.config, lengths)}
    memory = {"update_memory_ratio": ratio(peaks["exact"], peaks["stock"])} if device == "cuda" else {}
    return memory | {
        "update_speedup": ratio(times["stock"], times["exact"]) | details,
        "update_bound": ratio([sum(lengths)], [distinct]),
        "fast_update_speedup": ratio(times["stock"], times["fast"]),
        "fast_over_tuned_verl": ratio(times["tuned"], times["fast"]),
    }


def end_to_end(model: Any, budget: int, rows: Sequence[TokenRow]) -> Iterator[torch.Tensor]:
    """Each micro-batch's log-probs. A row goes into the first micro-batch that has room, the longest first."""
    batches: list[list[TokenRow]] = []
    for row in sorted(rows, key=lambda row: -len(row.token_ids)):
        with_room = (batch for batch in batches if sum(len(each.token_ids) for each in [*batch, row]) <= budget)
        if (batch := next(with_room, None)) is None:
            batches.append(batch := [])
        batch.append(row)
    for batch in batches:
        token_ids = torch.cat([row.token_ids for row in batch]).to(model.device)
        positions = torch.cat([torch.arange(len(row.token_ids)) for row in batch]).to(model.device)
        starts = accumulate((len(row.token_ids) for row in batch), initial=0)
        trained = torch.cat([start + row.trained for row, start in zip(batch, starts, strict=False)]).to(model.device)
        output = model(token_ids[None], position_ids=positions[None], use_cache=False, logits_to_keep=trained - 1)
        yield output.logits[0].float().log_softmax(-1).gather(-1, token_ids[trained, None])[:, 0]


def _passes(rows: Sequence[TokenRow], plan: PassPlan, scorers: Sequence[Scorer], reference: bool) -> None:
    forward, update = scorers
    with torch.no_grad():
        for chosen in filter(None, (plan.old, plan.update if reference else [])):
            list(forward([rows[row] for row in chosen]))
    for chosen in filter(None, plan.by_step):
        for logprobs in update([rows[row] for row in chosen]):
            logprobs.sum().backward()
