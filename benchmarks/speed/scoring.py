"""`scoring_speedup`: packs against rows one by one, on torch and transformers alone, so also on a GPU with no verl.

Both sides make the three passes with gradient checkpointing, and the baseline has logits only for its response.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.speed.model import LAYERS, SCALE, VOCABULARY, describe, make_model
from benchmarks.speed.timing import interleaved, ratio, seconds, spread
from benchmarks.speed.workload import prepare, token_counts, trees
from contextpilot.packing.attention import NAME
from contextpilot.packing.pack import Pack
from contextpilot.packing.prefixes import Order, TokenRow, cut_packs
from contextpilot.packing.scorer import score
from contextpilot.rollout.rows import build_rows

# Scale, layers, vocabulary and the tokens of a pack. On a GPU: four of Qwen3-8B's layers, and the recipe's rows.
_SIZES = {"cpu": (SCALE, LAYERS, VOCABULARY, 4096), "cuda": (1, 4, 32768, 28048)}
# In fp32 a GPU has no flash kernel, and the baseline's attention is quadratic in memory.
_CHECKED_ROWS, _CHECKED_TOKENS = 8, 6000

Scorer = Callable[[Sequence[TokenRow]], Iterator[torch.Tensor]]


def measure(repeats: int, device: str = "cpu") -> dict[str, Any]:
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("--device cuda needs a GPU, and torch sees none.")
    scale, layers, vocabulary, budget = _SIZES[device]
    with tempfile.TemporaryDirectory() as folder:
        (tree,) = trees(prepare(Path(folder), scale, VOCABULARY, tasks=1))
    rows = [TokenRow.of(torch.tensor(row.prompt + row.response), torch.tensor(row.mask)) for row in build_rows(tree)]
    rows = [rows[row] for row in Order.of([row.inputs for row in rows]).rows]
    model = make_model(scale, layers, vocabulary, NAME).to(device).train()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    sides = {"baseline": partial(_row_by_row, model), "ours": partial(_in_packs, model, budget)}

    checked = [row for row in rows if len(row.token_ids) <= _CHECKED_TOKENS][:_CHECKED_ROWS]
    found = (_logprobs_and_gradient(model, side, checked) for side in sides.values())
    gaps = [float((one - other).abs().max()) for one, other in zip(*found, strict=True)]
    if device == "cuda":
        model.to(torch.bfloat16)
        _passes(model, sides["ours"], rows)  # Compiles the kernel.
    results = interleaved({name: partial(_passes, model, side, rows) for name, side in sides.items()}, repeats)
    (slow, large), (fast, small) = (zip(*results[name], strict=True) for name in sides)
    report = ratio(slow, fast) | {"baseline_seconds": spread(slow), "seconds": spread(fast), **token_counts([tree])}
    details = {"device": torch.cuda.get_device_name() if device == "cuda" else device}
    details["model"] = describe(model.config, [len(row.token_ids) for row in rows])
    details["largest_fp32_difference"] = dict(zip(("logprobs", "gradient"), gaps, strict=True))
    memory = {"scoring_memory_ratio": ratio(small, large)} if device == "cuda" else {}
    return {"scoring_speedup": report | details} | memory


def _row_by_row(model: Any, rows: Sequence[TokenRow]) -> Iterator[torch.Tensor]:
    for row in rows:
        token_ids, trained = row.token_ids.to(model.device), row.trained.to(model.device)
        first = int(row.trained[0]) - 1
        logits = model(token_ids[None], use_cache=False, logits_to_keep=len(token_ids) - first).logits[0]
        yield logits.float().log_softmax(-1)[trained - 1 - first, token_ids[trained]]


def _in_packs(model: Any, budget: int, rows: Sequence[TokenRow]) -> Iterator[torch.Tensor]:
    order = Order.of([row.inputs for row in rows])
    for places in cut_packs(order, budget):
        pack = Pack.of([rows[order.rows[place]] for place in places])
        yield score(model, pack, temperature=1.0, logit_tokens=512).logprobs


def _logprobs_and_gradient(model: Any, scorer: Scorer, rows: Sequence[TokenRow]) -> tuple[torch.Tensor, torch.Tensor]:
    model.zero_grad()
    found = []
    for logprobs in scorer(rows):
        (logprobs.sum() / sum(len(row.trained) for row in rows)).backward()
        found.append(logprobs.detach())
    return torch.cat(found), torch.cat([weight.grad.flatten() for weight in model.parameters()])


def _passes(model: Any, scorer: Scorer, rows: Sequence[TokenRow]) -> tuple[float, float]:
    """Seconds, and on a GPU its peak bytes."""
    on_gpu = model.device.type == "cuda"

    def work() -> None:
        with torch.no_grad():
            list(scorer(rows)), list(scorer(rows))
        for logprobs in scorer(rows):
            logprobs.sum().backward()
        if on_gpu:
            torch.cuda.synchronize()

    model.zero_grad()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    return seconds(work), torch.cuda.max_memory_allocated() if on_gpu else 0
