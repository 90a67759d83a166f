"""`engine_speedup`: the embedded engine against `generate`, one request at a time, both in float32."""

import asyncio
import time
from itertools import count
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from benchmarks.speed.engine_baseline import GenerateEngine
from benchmarks.speed.engine_episodes import MODEL, SAMPLING, Played, describe, play
from benchmarks.speed.timing import interleaved, ratio, spread
from contextpilot.engine.embedded import EmbeddedEngine
from contextpilot.engine.sequence import Job
from contextpilot.rendering.loading import locate_model

# The baseline's requests do not affect each other, and all of them would take minutes a repeat.
_ONE_IN = 16
_TOLERANCE = 1e-3


def measure(repeats: int) -> dict[str, Any]:
    return {"engine_speedup": {"model": MODEL, **compare(locate_model(MODEL), repeats)}}


def compare(model: Path, repeats: int) -> dict[str, Any]:
    vocabulary_size = AutoConfig.from_pretrained(model).vocab_size
    engine, baseline = EmbeddedEngine(model, vocabulary_size), GenerateEngine(model, vocabulary_size)
    played: Played = []
    differences: list[float] = []
    offsets = count(3, 5)

    async def time_engine() -> float:
        await engine.release_cache()
        start = time.perf_counter()
        played[:] = await play(engine.generate, vocabulary_size)
        return time.perf_counter() - start

    async def time_baseline() -> float:
        sample = sorted(played, key=lambda pair: len(pair[0].prompt))[next(offsets) % _ONE_IN :: _ONE_IN]
        start = time.perf_counter()
        replies = [await baseline.generate(job) for job, _ in sample]
        elapsed = time.perf_counter() - start
        for (_, ours), theirs in zip(sample, replies, strict=True):
            # Rounding can tip a draw, after which the two have nothing to compare.
            for place, token_id in enumerate(ours.token_ids):
                if token_id != theirs.token_ids[place]:
                    break
                differences.append(abs(ours.logprobs[place] - theirs.logprobs[place]))
        return elapsed * len(played) / len(sample)

    with asyncio.Runner() as runner:
        for side in (engine, baseline):
            runner.run(side.generate(Job(range(16), SAMPLING, 2, (), 0)))
        sides = {"engine": lambda: runner.run(time_engine()), "generate": lambda: runner.run(time_baseline())}
        times = interleaved(sides, repeats)
    if not differences or max(differences) > _TOLERANCE:
        raise RuntimeError(f"The engine and generate disagree: log-probs differ by {max(differences, default=None)}")
    return {
        **ratio(times["generate"], times["engine"]),
        "engine_seconds": spread(times["engine"]),
        "generate_seconds": spread(times["generate"]),
        "generate_timed_on": f"every {_ONE_IN}th request by prompt length, others in each repeat, scaled to all",
        "largest_logprob_difference": float(f"{max(differences):.2g}"),
        "threads": torch.get_num_threads(),
        **describe(played),
    }
