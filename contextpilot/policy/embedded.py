"""The engine for machines with no GPU: it gathers the requests of all running episodes into batches."""

import asyncio
from collections import deque
from collections.abc import Mapping
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from contextpilot.policy.decoding import Decoder, Job
from contextpilot.policy.policy import Completion, Request
from contextpilot.policy.prefix_cache import PrefixCache
from contextpilot.settings import Sampling

_PREFIX_CACHE_BYTES = 512 << 20
_BATCH_TOKENS = 16384


class EmbeddedEngine:
    def __init__(self, model: Path, vocabulary_size: int, *, max_batch: int = 64, raw_logprobs: bool = False) -> None:
        module = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32, attn_implementation="sdpa")
        self._decoder = Decoder(module, vocabulary_size, PrefixCache(_PREFIX_CACHE_BYTES), raw_logprobs=raw_logprobs)
        self._max_batch = max_batch
        self._waiting: deque[tuple[Job, asyncio.Future[Completion]]] = deque()
        self._server: asyncio.Task[None] | None = None
        self._model_in_use = asyncio.Lock()

    async def generate(self, job: Job) -> Completion:
        if not job.prompt or job.max_tokens < 1:
            raise ValueError(f"Cannot sample {job.max_tokens} tokens after a prompt of {len(job.prompt)}")
        reply: asyncio.Future[Completion] = asyncio.get_running_loop().create_future()
        self._waiting.append((job, reply))
        if self._server is None or self._server.done():
            self._server = asyncio.create_task(self._serve())
        return await reply

    async def load_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        async with self._model_in_use:
            self._decoder.model.load_state_dict(weights)
            self._decoder.prefixes.clear()

    async def release_cache(self) -> None:
        async with self._model_in_use:
            self._decoder.prefixes.clear()

    async def _serve(self) -> None:
        while self._waiting:
            async with self._model_in_use:
                jobs, replies = zip(*self._take_batch(), strict=True)
                try:
                    completions = await asyncio.to_thread(self._decoder.decode, jobs)
                except Exception as error:  # noqa: BLE001 - every caller of the batch raises it
                    for reply in replies:
                        if not reply.cancelled():
                            reply.set_exception(error)
                    continue
            for reply, completion in zip(replies, completions, strict=True):
                if not reply.cancelled():
                    reply.set_result(completion)

    def _take_batch(self) -> list[tuple[Job, asyncio.Future[Completion]]]:
        """The oldest requests, as many as keep the padded KV cache within its bound."""
        batch = [self._waiting.popleft()]
        width = _length(batch[0][0])
        while self._waiting and len(batch) < self._max_batch:
            width = max(width, _length(self._waiting[0][0]))
            if width * (len(batch) + 1) > _BATCH_TOKENS:
                break
            batch.append(self._waiting.popleft())
        return batch


class EmbeddedPolicy:
    """The engine as a policy, in the caller's own process."""

    def __init__(self, engine: EmbeddedEngine, sampling: Sampling) -> None:
        self._engine = engine
        self._sampling = sampling

    async def complete(self, request: Request) -> Completion:
        job = Job(request.token_ids, self._sampling, request.max_tokens, request.stop_token_ids, request.seed)
        return await self._engine.generate(job)


def _length(job: Job) -> int:
    return len(job.prompt) + job.max_tokens
