"""`update_speedup` and `update_memory_ratio`: the three passes over a query's rows, packed and on verl's own path.

Each repeat has another query, and each measurement a process of its own, so that its peak memory is its own.
"""

import multiprocessing
import re
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.speed.model import scaled_workload
from benchmarks.speed.passes import Passes, Setup, as_batch, load_verl, one_rank
from benchmarks.speed.timing import interleaved, ratio, seconds, spread
from benchmarks.speed.workload import token_counts
from contextpilot.rollout.rows import Row, build_rows
from contextpilot.rollout.tree import Tree

T = TypeVar("T")
_BUDGETS = (2048, 4096, 8192)
_TUNING_ROWS = 16


def measure(repeats: int) -> dict[str, Any]:
    load_verl()
    with tempfile.TemporaryDirectory() as folder:
        workload, shape, trees = _apart(scaled_workload, Path(folder), repeats)
        model = workload.tokenizer
        tried = {
            setup: taken
            for fused in (True, False)
            for setup, taken in _apart(_try_budgets, model, fused, build_rows(trees[0])[:_TUNING_ROWS]).items()
        }
        stock = min(tried, key=tried.__getitem__)
        ours = replace(stock, packed=True)

        def side(setup: Setup, **options: Any) -> Callable[[], tuple[float, float]]:
            queries = iter(trees)
            return lambda: _apart(partial(_passes, **options), model, setup, next(queries))

        results = interleaved({"stock": side(stock), "ours": side(ours)}, repeats)
        sliced, _ = side(ours, sharing=False)()
    (slow, large), (fast, small) = (zip(*results[name], strict=True) for name in ("stock", "ours"))
    gains = {"logit_slicing": slow[0] / sliced, "packing": sliced / fast[0]}
    return {
        "update_speedup": ratio(slow, fast)
        | {"baseline_seconds": spread(slow), "seconds": spread(fast), "model": shape, **token_counts(trees)}
        | {"gains_on_the_first_query": {name: round(gain, 3) for name, gain in gains.items()}}
        | {"baseline": asdict(stock)}
        | {"baselines_tried": [asdict(setup) | {"seconds": round(taken, 2)} for setup, taken in tried.items()]},
        "update_memory_ratio": ratio(small, large) | {"baseline_megabytes": spread(large), "megabytes": spread(small)},
    }


def _apart(function: Callable[..., T], *arguments: Any) -> T:
    """Forked, which spares the imports. This process computes nothing itself, since OpenMP does not survive a fork."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(function, *arguments).result()


def _try_budgets(model: Path, fused: bool, rows: Sequence[Row]) -> dict[Setup, float]:
    setups = [Setup(False, fused, tokens, tokens) for tokens in _BUDGETS]
    with one_rank():
        passes, data = _warmed(model, setups[0], rows), as_batch(rows, [1.0] * len(rows))
        return {setup: seconds(partial(passes.run, data, setup)) for setup in setups}


def _warmed(model: Path, setup: Setup, rows: Sequence[Row]) -> Passes:
    passes = Passes(model, setup)
    passes.run(as_batch([min(rows, key=lambda row: len(row.prompt))] * 2, [1.0, -1.0]))
    return passes


def _passes(model: Path, setup: Setup, tree: Tree, *, sharing: bool = True) -> tuple[float, float]:
    """Seconds, and the megabytes that the process gained at its peak: weights, optimizer and activations."""
    rows = build_rows(tree)
    if not sharing:
        rows = [replace(row, prompt=[number, *row.prompt[1:]]) for number, row in enumerate(rows)]
    with one_rank():
        data = as_batch(rows, [segment.advantage for segment in tree.segments])
        before = _megabytes("VmRSS")
        taken = seconds(partial(_warmed(model, setup, rows).run, data))
        return taken, _megabytes("VmHWM") - before


def _megabytes(name: str) -> float:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
