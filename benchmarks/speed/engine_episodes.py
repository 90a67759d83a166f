"""Concurrent episodes with the lengths of SmolLM2's under `agent=small`, as token ids.

A query's rollouts share its first prompt, and all queries the system prompt. Each turn is followed by a tool result of
its own, and once an episode an earlier result is replaced by a stub. The given tokens are random, and turns have set
lengths, so that all engines do the same work. Rollouts part at once, which real ones often do not.
"""

import asyncio
import random
from collections.abc import Callable, Coroutine, Sequence
from itertools import chain
from typing import Any

from contextpilot.engine.sequence import Job
from contextpilot.policy.policy import Completion
from contextpilot.settings import Sampling

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLING = Sampling(temperature=1, top_p=1, top_k=-1)
QUERIES, ROLLOUTS, TURNS = 2, 8, 4
_SYSTEM, _QUESTION, _STUB = 310, 40, 15
_OUTPUT, _RESULT = (25, 35), (60, 200)

Generate = Callable[[Job], Coroutine[Any, Any, Completion]]
Played = list[tuple[Job, Completion]]


async def play(generate: Generate, vocabulary_size: int, wording: int = 0, queries: int = QUERIES) -> Played:
    """Every request with its reply. Another `wording` has the same lengths and other tokens, so no cache knows it."""

    def text(name: object, length: int) -> list[int]:
        return random.Random(f"{wording} {name}").choices(range(vocabulary_size), k=length)

    async def episode(number: int) -> Played:
        chance, played = random.Random(number), []
        parts: list[Sequence[int]] = [text("system", _SYSTEM) + text(number // ROLLOUTS, _QUESTION)]
        editing_turn = chance.randrange(1, TURNS - 1)
        for turn in range(TURNS):
            job = Job(list(chain(*parts)), SAMPLING, chance.randint(*_OUTPUT), (), number * TURNS + turn)
            completion = await generate(job)
            if len(completion.token_ids) != job.max_tokens:
                raise RuntimeError(f"A turn has {len(completion.token_ids)} tokens and not {job.max_tokens}")
            played.append((job, completion))
            if turn == editing_turn:
                parts[2 + 2 * chance.randrange(turn)] = text("stub", _STUB)
            parts += [completion.token_ids, text((number, turn), chance.randint(*_RESULT))]
        return played

    return list(chain(*await asyncio.gather(*map(episode, range(queries * ROLLOUTS)))))


def describe(played: Played) -> dict[str, int]:
    """Distinct tokens are those that an engine with a perfect cache computes."""
    trie: dict[tuple[int, int], int] = {}
    for job, completion in played:
        node = -1
        for token_id in chain(job.prompt, completion.token_ids[:-1]):
            node = trie.setdefault((node, token_id), len(trie))
    return {
        "episodes": len(played) // TURNS,
        "requests": len(played),
        "prompt_tokens": sum(len(job.prompt) for job, _ in played),
        "sampled_tokens": sum(job.max_tokens for job, _ in played),
        "distinct_tokens": len(trie),
    }
