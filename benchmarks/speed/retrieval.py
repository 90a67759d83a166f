"""8 rollouts at once, of 10 searches each, on a 500,000-token document that neither we nor the server have seen.

In the baseline each rollout chunks the document for itself, and has its own index on the server.
"""

import asyncio
import random
import secrets
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from benchmarks.speed.english import english_task, real_tokenizer
from benchmarks.speed.search_server import search_server
from benchmarks.speed.timing import interleaved, ratio, spread
from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.documents.cache import DocumentCache
from contextpilot.documents.search.elasticsearch import SearchServer
from contextpilot.documents.search.index import Hit
from contextpilot.documents.words import fold, located_terms
from contextpilot.rendering.codec import Codec
from contextpilot.settings import Settings
from contextpilot.settings.services import SearchSettings
from contextpilot.tasks.task import Task

ROLLOUTS, SEARCHES, DOCUMENT_TOKENS = 8, 10, 500_000
_KEYWORDS = 3


def measure(repeats: int) -> dict[str, Any]:
    tokenizer = Codec(real_tokenizer().backend_tokenizer).plain
    with tempfile.TemporaryDirectory() as folder, search_server() as port:
        # A server that has just started, and our first import of its client, would count against the first side.
        for indexes in (1, ROLLOUTS):
            asyncio.run(_rollouts(english_task(Path(folder), DOCUMENT_TOKENS, seed=1), tokenizer, port, indexes))
        task = english_task(Path(folder), DOCUMENT_TOKENS)

        def side(indexes: int) -> tuple[float, list[list[Hit]]]:
            return asyncio.run(_rollouts(task, tokenizer, port, indexes))

        found = interleaved({"baseline": partial(side, ROLLOUTS), "ours": partial(side, 1)}, repeats)
    hits = [hits for results in found.values() for _, hits in results]
    if any(other != hits[0] for other in hits):
        raise RuntimeError("The sides found different hits.")
    seconds = {name: [taken for taken, _ in results] for name, results in found.items()}
    return {
        "retrieval_speedup": {
            **ratio(seconds["baseline"], seconds["ours"]),
            **{f"{name}_seconds": spread(values) for name, values in seconds.items()},
            "document_tokens": DOCUMENT_TOKENS,
            "searches": len(hits[0]),
            "hits": sum(map(len, hits[0])),
        }
    }


async def _rollouts(task: Task, tokenizer: Tokenizer, port: int, indexes: int) -> tuple[float, list[list[Hit]]]:
    settings, usage = Settings(), Usage()
    fold.cache_clear()
    located_terms.cache_clear()
    servers = [
        SearchServer(
            SearchSettings(host="127.0.0.1", port=port, index_prefix=secrets.token_hex(8), timeout=300),
            Keys(),
            settings.retry,
            usage,
        )
        for _ in range(indexes)
    ]
    caches = [DocumentCache(tokenizer, settings.documents, server.index) for server in servers]

    async def rollout(number: int) -> list[list[Hit]]:
        document = await caches[number % indexes].open(task.document)
        return [await document.search(keywords) for keywords in _searches(task, number)]

    try:
        start = time.perf_counter()
        results = await asyncio.gather(*map(rollout, range(ROLLOUTS)))
        seconds = time.perf_counter() - start
    finally:
        for server in servers:
            await server.aclose()
    if usage["search/builds"] != indexes:
        raise RuntimeError(f"{usage['search/builds']} indexes were built, not {indexes}.")
    return seconds, [hits for result in results for hits in result]


def _searches(task: Task, rollout: int) -> list[Sequence[str]]:
    """Some words and a phrase, other ones in each search."""
    chance, words = random.Random(rollout), task.question.rstrip("?").split()
    return [[*chance.sample(words, _KEYWORDS), f"the {chance.choice(words)}"] for _ in range(SEARCHES)]
