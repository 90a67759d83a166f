"""The engine for machines with no GPU: the requests of all running episodes share each forward pass."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from transformers import AutoConfig

from contextpilot.engine.models import model_class, with_experts_fused
from contextpilot.engine.precision import cpu_precision
from contextpilot.engine.scheduler import Scheduler
from contextpilot.engine.sequence import Job, SequenceState
from contextpilot.errors import UserError
from contextpilot.policy.policy import Completion, Request
from contextpilot.settings import Sampling


class EmbeddedEngine:
    def __init__(
        self,
        model: Path,
        vocabulary_size: int,
        *,
        max_num_seqs: int = 64,
        raw_logprobs: bool = False,
        cache_megabytes: float | None = None,
        batch_invariant: bool = False,
        precision: str = "fp32",
    ) -> None:
        """Load a model. `precision` is `fp32`, `bf16` or `auto`.

        Log-probs and entropy are those of the sampled distribution, or with `raw_logprobs` those before sampling.
        Batching and the prefix cache change the order of sums, and so the last digits of a log-prob. With
        `batch_invariant`, each request runs alone on an empty cache, which is slower and repeats bit for bit.
        """
        if max_num_seqs < 1 or (cache_megabytes is not None and cache_megabytes <= 0):
            raise ValueError(f"max_num_seqs ({max_num_seqs}) and cache_megabytes ({cache_megabytes}) must be positive")
        loader = model_class(AutoConfig.from_pretrained(model))
        dtype = torch.bfloat16 if cpu_precision(precision) == "bf16" else torch.float32
        module = loader.from_pretrained(model, dtype=dtype, attn_implementation="sdpa")
        cache_bytes = None if cache_megabytes is None else int(cache_megabytes * 2**20)
        self._scheduler = Scheduler(
            module,
            vocabulary_size,
            max_num_seqs=max_num_seqs,
            cache_bytes=cache_bytes,
            raw_logprobs=raw_logprobs,
            batch_invariant=batch_invariant,
        )
        self._vocabulary_size = vocabulary_size
        self._embeddings = len(module.get_input_embeddings().weight)
        self._replies: dict[SequenceState, asyncio.Future[None]] = {}
        self._loop_task: asyncio.Task[None] | None = None
        self._admission = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "embedded-engine")

    async def generate(self, job: Job) -> Completion:
        self._check(job)
        seq = SequenceState(job)
        async with self._admission:
            ended = self._replies[seq] = asyncio.get_running_loop().create_future()
            self._scheduler.waiting.append(seq)
            if self._loop_task is None or self._loop_task.done():
                self._loop_task = asyncio.create_task(self._run_loop())
        try:
            await ended
        except asyncio.CancelledError:
            seq.cancelled = True
            raise
        finally:
            del self._replies[seq]
        if seq.error is not None:
            raise seq.error
        return seq.completion(self._vocabulary_size)

    async def load_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Replace the weights. Earlier requests end on the old weights, and later ones wait for the new."""

        def load() -> None:
            model = self._scheduler.runner.model
            try:
                model.load_state_dict(with_experts_fused(weights, model.state_dict()))
            finally:
                self._scheduler.clear()

        await self._when_idle(load)

    async def release_cache(self) -> None:
        await self._when_idle(self._scheduler.clear)

    def _check(self, job: Job) -> None:
        """Refuse a bad request here, alone, so that it does not fail its whole batch."""
        if not job.prompt or job.max_tokens < 1:
            raise ValueError(f"Cannot sample {job.max_tokens} tokens after a prompt of {len(job.prompt)}")
        if min(job.prompt) < 0 or max(job.prompt) >= self._embeddings:
            raise ValueError(f"The prompt has a token id outside the model's {self._embeddings} embeddings")
        if len(job.prompt) + job.max_tokens > self._scheduler.capacity:
            raise UserError(
                f"A prompt of {len(job.prompt)} tokens and a turn of {job.max_tokens} do not fit the embedded engine's "
                f"cache of {self._scheduler.capacity} tokens. Raise contextpilot.serve.cache_megabytes."
            )

    async def _when_idle(self, work: Callable[[], None]) -> None:
        async with self._admission:
            if self._loop_task is not None and not self._loop_task.done():
                await asyncio.shield(self._loop_task)
            await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def _run_loop(self) -> None:
        while self._scheduler.busy:
            for seq in await asyncio.get_running_loop().run_in_executor(self._thread, self._step_until_one_ends):
                reply = self._replies.get(seq)
                if reply is not None and not reply.cancelled():
                    reply.set_result(None)

    def _step_until_one_ends(self) -> list[SequenceState]:
        while self._scheduler.busy:
            ended = self._scheduler.step()
            if ended:
                return ended
        return []


class EmbeddedPolicy:
    """The engine as a policy, in the caller's process."""

    def __init__(self, engine: EmbeddedEngine, sampling: Sampling) -> None:
        self._engine = engine
        self._sampling = sampling

    async def complete(self, request: Request) -> Completion:
        job = Job(
            request.token_ids,
            self._sampling,
            request.max_tokens,
            request.stop_token_ids,
            request.seed,
            request.banned_ids,
        )
        return await self._engine.generate(job)
