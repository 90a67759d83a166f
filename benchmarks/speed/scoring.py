"""`scoring_speedup`: packs against rows one by one, on torch and transformers alone, so also on a GPU with no verl.

Both sides make the three passes with gradient checkpointing, and the baseline has logits only for its response.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu_check import in_packs, logprobs_and_gradient, row_by_row, three_passes
from benchmarks.speed.model import LAYERS, SCALE, VOCABULARY, describe, make_model
from benchmarks.speed.timing import interleaved, ratio, spread
from benchmarks.speed.workload import prepare, token_counts, trees
from contextpilot.packing.attention import NAME
from contextpilot.packing.prefixes import Order, TokenRow
from contextpilot.rollout.rows import build_rows

# Scale, layers, vocabulary and the tokens of a pack. On a GPU: four of Qwen3-8B's layers, and the recipe's rows.
_SIZES = {"cpu": (SCALE, LAYERS, VOCABULARY, 4096), "cuda": (1, 4, 32768, 28048)}
# In fp32 a GPU has no flash kernel, and the baseline's attention is quadratic in memory.
_CHECKED_ROWS, _CHECKED_TOKENS = 8, 6000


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
    sides = {"baseline": partial(row_by_row, model), "ours": partial(in_packs, model, budget)}

    checked = [row for row in rows if len(row.token_ids) <= _CHECKED_TOKENS][:_CHECKED_ROWS]
    found = (logprobs_and_gradient(model, side, checked) for side in sides.values())
    gaps = [float((one - other).abs().max()) for one, other in zip(*found, strict=True)]
    if device == "cuda":
        model.to(torch.bfloat16)
        three_passes(model, sides["ours"], rows)  # Compiles the kernel.
    results = interleaved({name: partial(three_passes, model, side, rows) for name, side in sides.items()}, repeats)
    (slow, large), (fast, small) = (zip(*results[name], strict=True) for name in sides)
    report = ratio(slow, fast) | {"baseline_seconds": spread(slow), "seconds": spread(fast), **token_counts([tree])}
    details = {"device": torch.cuda.get_device_name() if device == "cuda" else device}
    details["model"] = describe(model.config, [len(row.token_ids) for row in rows])
    details["largest_fp32_difference"] = dict(zip(("logprobs", "gradient"), gaps, strict=True))
    memory = {"scoring_memory_ratio": ratio(small, large)} if device == "cuda" else {}
    return {"scoring_speedup": report | details} | memory
