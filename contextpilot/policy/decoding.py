"""Samples a batch of turns from a transformers model, with a KV cache."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import DynamicCache

from contextpilot.policy.entropy import LEADING_TOKENS, TOP_LOGPROBS, turn_entropy
from contextpilot.policy.policy import Completion
from contextpilot.policy.prefix_cache import PrefixCache
from contextpilot.policy.sampling import draw, sampling_logprobs
from contextpilot.settings import Sampling


@dataclass(frozen=True)
class Job:
    prompt: Sequence[int]
    sampling: Sampling
    max_tokens: int
    stop_token_ids: Sequence[int]
    seed: int


@dataclass
class _Row:
    job: Job
    random: random.Random
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    alternatives: list[list[float]] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return len(self.token_ids) >= self.job.max_tokens or self.token_ids[-1] in self.job.stop_token_ids


class Decoder:
    def __init__(self, model: Any, vocabulary_size: int, prefixes: PrefixCache, *, raw_logprobs: bool = False) -> None:
        """Log-probs and entropy are those of the sampled distribution, or with `raw_logprobs` the model's own."""
        self.model = model.eval()
        self.prefixes = prefixes
        self._vocabulary_size = vocabulary_size
        self._raw_logprobs = raw_logprobs

    @torch.inference_mode()
    def decode(self, jobs: Sequence[Job]) -> list[Completion]:
        rows = [_Row(job, random.Random(job.seed)) for job in jobs]
        cache, mask, logits = self._prefill_batch([job.prompt for job in jobs])
        running = rows
        while True:
            self._sample(running, logits)
            unfinished = [index for index, row in enumerate(running) if not row.finished]
            if not unfinished:
                break
            if len(unfinished) < len(running):
                cache.batch_select_indices(torch.tensor(unfinished))
                running, mask = [running[index] for index in unfinished], mask[unfinished]
            positions = mask.sum(-1, keepdim=True)
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            latest = torch.tensor([row.token_ids[-1:] for row in running])
            output = self.model(
                latest, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
            )
            logits = output.logits[:, -1]
        return [
            Completion(row.token_ids, row.logprobs, turn_entropy(row.alternatives, self._vocabulary_size))
            for row in rows
        ]

    def _prefill_batch(self, prompts: Sequence[Sequence[int]]) -> tuple[Any, torch.Tensor, torch.Tensor]:
        """Prompts run one by one, which spends nothing on padding; their states are then padded on the left."""
        prefilled = {prompt: self._prefill(prompt) for prompt in dict.fromkeys(map(tuple, prompts))}
        states, logits = zip(*(prefilled[tuple(prompt)] for prompt in prompts), strict=True)
        width = max(map(len, prompts))
        layers, _, heads, _, head_size = states[0].shape
        padded = states[0].new_zeros(layers, 2, len(prompts), heads, width, head_size)
        mask = torch.zeros(len(prompts), width, dtype=torch.long)
        for index, (prompt, state) in enumerate(zip(prompts, states, strict=True)):
            padded[:, :, index, :, -len(prompt) :] = state
            mask[index, -len(prompt) :] = 1
        return _as_cache(padded), mask, torch.stack(logits)

    def _prefill(self, prompt: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor]:
        # The last token always runs, because its logits are not cached.
        known = self.prefixes.longest_prefix(prompt[:-1])
        cache = DynamicCache() if known is None else _as_cache(known.unsqueeze(2))
        new_tokens = torch.tensor([prompt[cache.get_seq_length() :]])
        logits = self.model(new_tokens, past_key_values=cache, use_cache=True, logits_to_keep=1).logits[0, -1]
        state = torch.stack([torch.stack((layer.keys[0], layer.values[0])) for layer in cache.layers])
        self.prefixes.add(prompt, state)
        return state, logits

    def _sample(self, rows: Sequence[_Row], logits: torch.Tensor) -> None:
        # A model's output layer may be padded past its tokenizer; those ids mean nothing.
        logits = logits[:, : self._vocabulary_size].float()
        temperatures = torch.tensor([row.job.sampling.temperature for row in rows])
        top_ks = torch.tensor([row.job.sampling.top_k for row in rows])
        top_ps = torch.tensor([row.job.sampling.top_p for row in rows])
        logprobs = sampling_logprobs(logits, temperatures, top_ks, top_ps)
        uniforms = torch.tensor([row.random.random() for row in rows], dtype=torch.float64)
        token_ids = draw(logprobs, uniforms, temperatures == 0)
        reported = logits.log_softmax(-1) if self._raw_logprobs else logprobs
        chosen = reported.gather(-1, token_ids[:, None])[:, 0].tolist()
        likeliest = reported.topk(TOP_LOGPROBS).values.tolist()
        for row, token_id, logprob, alternatives in zip(rows, token_ids.tolist(), chosen, likeliest, strict=True):
            row.token_ids.append(token_id)
            row.logprobs.append(logprob)
            if len(row.alternatives) < LEADING_TOKENS:
                row.alternatives.append(alternatives)


def _as_cache(states: torch.Tensor) -> Any:
    cache = DynamicCache()
    for layer, (keys, values) in enumerate(states):
        cache.update(keys, values, layer)
    return cache
