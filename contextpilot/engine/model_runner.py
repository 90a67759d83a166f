"""Runs a model over tokens whose keys and values, and those of the tokens before them, live in numbered slots."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, DynamicLayer

from contextpilot.engine.prefix_cache import Slots

_PADDED_TOKENS = 16384


class ScheduledTokens(NamedTuple):
    token_ids: Sequence[int]
    """The end of a sequence, which is to be computed."""
    slots: Slots
    """Of the whole sequence."""

    @property
    def start(self) -> int:
        return len(self.slots) - len(self.token_ids)


class Runner(Protocol):
    model: Any
    token_bytes: int

    def reset(self, capacity: int) -> None:
        """Start over with empty slots, which take memory only once written, and the model's present weights."""

    def run(self, spans: Sequence[ScheduledTokens]) -> torch.Tensor:
        """Fill the spans' slots, and return the logits after each. A span may read what an earlier one fills."""


class StockRunner:
    """Any model with an ordinary KV cache, through its own forward pass, on a copy of the slots that it reads."""

    def __init__(self, model: Any) -> None:
        self.model = model
        cache = DynamicCache()
        with torch.inference_mode():
            model(torch.tensor([[0]]), past_key_values=cache, use_cache=True)
        self._samples = [states[0, :, 0] for states in _states(cache)]
        self.token_bytes = sum(sample.nbytes for sample in self._samples)
        self._stores: list[torch.Tensor] = []

    def reset(self, capacity: int) -> None:
        self._stores = [sample.new_empty(capacity, *sample.shape) for sample in self._samples]

    def run(self, spans: Sequence[ScheduledTokens]) -> torch.Tensor:
        return torch.cat([self._run_batch(batch) for batch in _batches(spans)])

    def _run_batch(self, spans: Sequence[ScheduledTokens]) -> torch.Tensor:
        count = len(spans[0].token_ids)
        paths = [torch.from_numpy(span.slots).long() for span in spans]
        slots = pad_sequence(paths, batch_first=True, padding_value=-1, padding_side="left")
        mask = (slots >= 0).long()
        cache = DynamicCache()
        if slots.shape[1] > count:
            # Padding repeats a filled slot: an unwritten one may hold NaN, which no mask hides.
            read = slots.masked_fill(slots < 0, int(max(paths, key=len)[0])).flatten()
            copies = [store.index_select(0, read).unflatten(0, slots.shape).transpose(1, 2) for store in self._stores]
            cache.layers += [_LayerWithRoom(*pair, count) for pair in zip(copies[::2], copies[1::2], strict=True)]
        output = self.model(
            torch.tensor([span.token_ids for span in spans]),
            attention_mask=mask,
            position_ids=mask.cumsum(-1)[:, -count:] - 1,
            past_key_values=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        for store, states in zip(self._stores, _states(cache), strict=True):
            store[slots[:, -count:]] = states[:, :, -count:].transpose(1, 2)
        logits: torch.Tensor = output.logits[:, -1].float()
        return logits


class _LayerWithRoom(DynamicLayer):
    """Its last `count` places are for the new tokens, which transformers would add by copying all the others."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, count: int) -> None:
        super().__init__()
        self.lazy_initialization(keys, values)
        self.keys, self.values = keys[:, :, :-count], values[:, :, :-count]
        self._whole, self._count = (keys, values), count

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any) -> Any:
        self.keys, self.values = self._whole
        self.keys[:, :, -self._count :] = key_states
        self.values[:, :, -self._count :] = value_states
        return self._whole


def _states(cache: Any) -> list[torch.Tensor]:
    return [states for layer in cache.layers for states in (layer.keys, layer.values)]


def _batches(spans: Sequence[ScheduledTokens]) -> Iterator[list[ScheduledTokens]]:
    """Neighbouring spans of one token each run together, unless one reads the token of another."""
    batch: list[ScheduledTokens] = []
    filled: set[int] = set()
    width = 0
    for span in spans:
        width = max(width, len(span.slots))
        if batch and (
            len(span.token_ids) > 1
            or len(batch[0].token_ids) > 1
            or width * (len(batch) + 1) > _PADDED_TOKENS
            or not filled.isdisjoint(span.slots[-2:-1].tolist())
        ):
            yield batch
            batch, filled, width = [], set(), len(span.slots)
        batch.append(span)
        filled.add(int(span.slots[-1]))
    yield batch
