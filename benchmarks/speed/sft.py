"""`sft_speedup`: a warm start's optimizer steps, in packs and on verl's own path, both in fp32.

The rows are those of `contextpilot sft`: the teacher's episodes with the default agent, in a real tokenizer's tokens.
To shorten them, each run of `_THINNING` tokens becomes one, which keeps the shares that are shared and trained.
"""

import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from benchmarks.speed.engine_episodes import MODEL
from benchmarks.speed.model import VOCABULARY, describe, make_model
from benchmarks.speed.passes import Passes, as_batch, load_verl, one_rank
from benchmarks.speed.timing import interleaved, ratio, seconds, spread
from benchmarks.speed.tuning import time_stock_setups
from benchmarks.speed.workload_language import make_tokenizer
from contextpilot.agent.agent import Agent
from contextpilot.packing.prefixes import Order
from contextpilot.rendering.loading import load_renderer, locate_tokenizer
from contextpilot.rollout.rows import Row
from contextpilot.settings import Settings
from contextpilot.tasks.reader import stream_tasks
from contextpilot.tasks.synth.generate import write_synthetic_tasks
from contextpilot.warmstart.demonstrations import demonstrate, episode_rows

_THINNING = 16
_BATCH_ROWS = 64  # As in the recipes.


def measure(repeats: int) -> dict[str, Any]:
    load_verl()
    with tempfile.TemporaryDirectory() as name, one_rank():
        folder, model = Path(name), make_model()
        model.save_pretrained(folder)
        make_tokenizer(VOCABULARY).save_pretrained(folder)
        rows = _teachers_rows(folder, repeats * _BATCH_ROWS)
        batches = [rows[start : start + _BATCH_ROWS] for start in range(0, len(rows), _BATCH_ROWS)]
        longest_row = Settings().limits.longest_row(False) // _THINNING
        tried = time_stock_setups(folder, longest_row, partial(_step, rows=rows[: _BATCH_ROWS // 8]))
        stock = min(tried, key=tried.__getitem__)
        sides = {}
        for side, setup in {"stock": stock, "ours": replace(stock, packed=True)}.items():
            passes = Passes(folder, setup)
            _step(passes, rows[:1])
            sides[side] = partial(_time_next, passes, iter(batches))
        times = interleaved(sides, repeats)
    orders = [Order.of([torch.tensor(row.response) for row in batch]) for batch in batches]
    lengths = [len(row.response) for row in rows]
    details = {
        "baseline_seconds": spread(times["stock"]),
        "seconds": spread(times["ours"]),
        "baseline": asdict(stock),
        "row_tokens": sum(lengths),
        "distinct_tokens": sum(order.distinct_tokens() for order in orders),
        "trained_tokens": sum(sum(row.mask) for row in rows),
        "model": describe(model.config, lengths),
    }
    return {"sft_speedup": ratio(times["stock"], times["ours"]) | details}


def thinned(row: Row) -> Row:
    """A row as SFT has it, with no prompt apart, and a token for each run. Equal prefixes stay equal."""
    token_ids, mask = row.prompt + row.response, [0] * len(row.prompt) + row.mask
    starts = range(0, len(token_ids), _THINNING)
    runs = [zlib.crc32(repr(token_ids[start : start + _THINNING]).encode()) % VOCABULARY for start in starts]
    return Row([], runs, [mask[start] for start in starts], [], row.turns)


def _teachers_rows(folder: Path, count: int) -> list[Row]:
    settings = Settings()
    synth = settings.synth.model_copy(update={"train_tasks": count // 2, "val_tasks": 1})
    write_synthetic_tasks(folder, synth, settings.limits.cleanup_tokens)
    tasks = list(stream_tasks(folder / "train.parquet", folder / "documents"))
    agent = Agent(settings.agent)
    renderer = load_renderer(locate_tokenizer(MODEL), agent.tool_schemas, settings.template)
    rows = (row for tree in demonstrate(tasks, agent, renderer, settings) for row in episode_rows(tree))
    return list(map(thinned, islice(rows, count)))


def _time_next(passes: Passes, batches: Any) -> float:
    return seconds(partial(_step, passes, next(batches)))


def _step(passes: Passes, rows: Sequence[Row]) -> None:
    from verl.workers.utils.losses import sft_loss

    passes.update(as_batch(rows, [0.0] * len(rows)), len(rows), partial(sft_loss, config=None))
