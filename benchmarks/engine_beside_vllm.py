"""Plays the episodes of `engine_speedup` against a vLLM server and against the embedded engine, in turns.

    python benchmarks/engine_beside_vllm.py http://127.0.0.1:8000/v1

For like against like, start the server on the same cores with `--dtype float32 --enable-prefix-caching`.
Both sides return log-probs and the ten likeliest tokens. Only vLLM's side pays for HTTP.
"""

import argparse
import asyncio
import contextlib
import json
import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
from transformers import AutoConfig

from benchmarks.speed.engine_episodes import MODEL, QUERIES, SAMPLING, Generate, Played, describe, play
from benchmarks.speed.timing import interleaved, ratio, spread
from contextpilot.clients.endpoint import Endpoint
from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.engine.embedded import EmbeddedEngine
from contextpilot.engine.sequence import Job
from contextpilot.errors import UserError
from contextpilot.policy.policy import SERVICE, Completion, Request
from contextpilot.policy.tokens import TokensPolicy
from contextpilot.rendering.loading import locate_model
from contextpilot.serving.clients import listed_models
from contextpilot.settings.policy import PolicySettings
from contextpilot.settings.services import RetrySettings


async def connect(url: str) -> tuple[Endpoint, PolicySettings]:
    names = list(await listed_models(url, None))
    if not names:
        raise UserError(f"{url} lists no model. Give the address of a running vLLM that needs no key, ending in /v1.")
    # On CPUs, vLLM 0.27.1 crashes when it reads a seeded request's prompt in two parts.
    settings = PolicySettings(base_url=url, model=names[0], api="tokens", options={"ignore_eos": True, "seed": None})
    # A retry's wait would count as the server's time.
    once = RetrySettings(attempts=1)
    return Endpoint(SERVICE, settings, Keys(), once, Usage()), settings


def compare(url: str, model: Path, repeats: int, queries: int) -> dict[str, Any]:
    vocabulary_size = AutoConfig.from_pretrained(model).vocab_size
    played: Played = []
    with asyncio.Runner() as runner, contextlib.ExitStack() as stack:
        endpoint, settings = runner.run(connect(url))
        stack.callback(lambda: runner.run(endpoint.aclose()))
        policy, engine = (
            TokensPolicy([endpoint], settings, SAMPLING, vocabulary_size),
            EmbeddedEngine(model, vocabulary_size),
        )

        async def ask_vllm(job: Job) -> Completion:
            return await policy.complete(Request(job.prompt, (), job.max_tokens, (), job.seed, "one"))

        def timed(generate: Generate, wordings: Iterator[int]) -> float:
            start = time.perf_counter()
            played[:] = runner.run(play(generate, vocabulary_size, next(wordings), queries))
            return time.perf_counter() - start

        sides: dict[str, Generate] = {"vllm": ask_vllm, "embedded": engine.generate}
        for generate in sides.values():
            runner.run(generate(Job(list(range(16)), SAMPLING, 2, (), 0)))
        # The server's cache cannot be cleared from here, and may know an earlier run's words.
        first = time.time_ns()
        times = interleaved({name: partial(timed, side, count(first)) for name, side in sides.items()}, repeats)
    return {
        "embedded_speedup_over_vllm": ratio(times["vllm"], times["embedded"]),
        **{f"{name}_seconds": spread(values) for name, values in times.items()},
        "repeats": repeats,
        "embedded_threads": torch.get_num_threads(),
        **describe(played),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("--model", default=MODEL, help="the folder or Hub id that the server runs")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--queries", type=int, default=QUERIES, help="each has 8 rollouts")
    options = parser.parse_args()
    if min(options.repeats, options.queries) < 1:
        parser.error("--repeats and --queries must be positive")
    try:
        report = compare(options.url, locate_model(options.model), options.repeats, options.queries)
    except UserError as error:
        sys.exit(str(error))
    print(json.dumps({"model": options.model, **report}, indent=2))


if __name__ == "__main__":
    main()
