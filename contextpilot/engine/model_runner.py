"""Runs a model over a step's tokens, with a KV cache of numbered slots."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from contextpilot.engine.prefix_cache import Slots

_MAX_PADDED_TOKENS = 16384


class ScheduledTokens(NamedTuple):
    """The last tokens of a sequence, which a step computes, and the slots of the whole sequence."""

    token_ids: Sequence[int]
    slots: Slots

    @property
    def start(self) -> int:
        return len(self.slots) - len(self.token_ids)


class ModelRunner(Protocol):
    model: Any
    token_bytes: int

    def reset(self, capacity: int) -> None:
        """Allocate an empty KV cache, whose slots take memory only once written, and pick up new weights."""

    def run(self, spans: Sequence[ScheduledTokens]) -> torch.Tensor:
        """Fill the spans' slots, and return the logits after each. A span may read what an earlier one fills."""


class TransformersRunner:
    """Runs any model with an ordinary KV cache through transformers' forward pass, on a copy of its slots."""

    def __init__(self, model: Any) -> None:
        self.model = model
        cache = DynamicCache()
        with torch.inference_mode():
            model(torch.tensor([[0]]), past_key_values=cache, use_cache=True)
        self._samples = [states[0, :, 0] for states in _states(cache)]
        self.token_bytes = sum(sample.nbytes for sample in self._samples)
        self._kv_cache: list[torch.Tensor] = []

    def reset(self, capacity: int) -> None:
        self._kv_cache = [sample.new_empty(capacity, *sample.shape) for sample in self._samples]

    def run(self, spans: Sequence[ScheduledTokens]) -> torch.Tensor:
        return torch.cat([self._run_batch(batch) for batch in _batches(spans)])

    def _run_batch(self, spans: Sequence[ScheduledTokens]) -> torch.Tensor:
        count = len(spans[0].token_ids)
        slot_tables = [torch.from_numpy(span.slots).long() for span in spans]
        slots = pad_sequence(slot_tables, batch_first=True, padding_value=-1, padding_side="left")
        mask = (slots >= 0).long()
        cache = DynamicCache()
        if slots.shape[1] > count:
            # Padding repeats a filled slot: an unwritten one may hold NaN, which no mask hides.
            cached_slots = slots.masked_fill(slots < 0, int(max(slot_tables, key=len)[0]))[:, :-count]
            copies = [store[cached_slots].transpose(1, 2) for store in self._kv_cache]
            for layer, (keys, values) in enumerate(zip(copies[::2], copies[1::2], strict=True)):
                cache.update(keys, values, layer)
        output = self.model(
            torch.tensor([span.token_ids for span in spans]),
            attention_mask=mask,
            position_ids=mask.cumsum(-1)[:, -count:] - 1,
            past_key_values=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        for store, states in zip(self._kv_cache, _states(cache), strict=True):
            store[slots[:, -count:]] = states[:, :, -count:].transpose(1, 2)
        logits: torch.Tensor = output.logits[:, -1].float()
        return logits


def _states(cache: Any) -> list[torch.Tensor]:
    return [states for layer in cache.layers for states in (layer.keys, layer.values)]


def _batches(spans: Sequence[ScheduledTokens]) -> Iterator[list[ScheduledTokens]]:
    """Group neighbouring decode steps, unless one reads the token of another. A prefill runs alone."""
    batch: list[ScheduledTokens] = []
    filled: set[int] = set()
    width = 0
    for span in spans:
        width = max(width, len(span.slots))
        if batch and (
            len(span.token_ids) > 1
            or len(batch[0].token_ids) > 1
            or width * (len(batch) + 1) > _MAX_PADDED_TOKENS
            or not filled.isdisjoint(span.slots[-2:-1].tolist())
        ):
            yield batch
            batch, filled, width = [], set(), len(span.slots)
        batch.append(span)
        filled.add(int(span.slots[-1]))
    yield batch
