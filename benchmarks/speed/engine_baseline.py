"""What the embedded engine is measured against: transformers' `generate`, one request at a time, nothing kept."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, GenerationConfig, LogitsProcessorList

from contextpilot.engine.sampler import distributions
from contextpilot.engine.sequence import Job, SequenceState
from contextpilot.policy.policy import Completion


class GenerateEngine:
    """Stands in for `EmbeddedEngine`. It draws as that does, so a seed gives both the same turn, up to rounding."""

    def __init__(self, model: Path, vocabulary_size: int, *, raw_logprobs: bool = False, **_: Any) -> None:
        self._model = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32, attn_implementation="sdpa")
        self._model.generation_config = GenerationConfig()  # A model's own may add penalties and stop tokens.
        self._vocabulary_size = vocabulary_size
        self._raw_logprobs = raw_logprobs
        self._thread = ThreadPoolExecutor(1)

    async def generate(self, job: Job) -> Completion:
        return await asyncio.wrap_future(self._thread.submit(self._generate, job))

    async def load_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        await asyncio.wrap_future(self._thread.submit(self._model.load_state_dict, weights))

    async def release_cache(self) -> None:
        """Nothing outlives a request."""

    @torch.inference_mode()
    def _generate(self, job: Job) -> Completion:
        turn = SequenceState(job)

        def choose(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            known = logits[:, : self._vocabulary_size]
            turn.sample(distributions(known, [job.sampling], raw_logprobs=self._raw_logprobs)[0])
            logits[0, turn.token_ids[-1]] = torch.inf
            return logits

        prompt = torch.tensor([job.prompt])
        self._model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=False,
            max_new_tokens=job.max_tokens,
            eos_token_id=list(job.stop_token_ids) or None,
            pad_token_id=0,
            logits_processor=LogitsProcessorList([choose]),
        )
        return turn.completion(self._vocabulary_size)
