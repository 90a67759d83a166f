"""Continuous batching: each step is one forward pass over the tokens that the running turns lack, each token once."""

from collections import OrderedDict, deque
from typing import Any

import torch

from contextpilot.engine.llama_runner import LlamaRunner, is_llama_like
from contextpilot.engine.model_runner import Runner, ScheduledTokens, StockRunner
from contextpilot.engine.prefix_cache import PrefixCache
from contextpilot.engine.sampler import Distribution, distributions
from contextpilot.engine.sequence import SequenceState

_DEFAULT_BYTES = 2 << 30
_LONGEST_DEFAULT_WINDOW = 40960
_DISTRIBUTIONS_SHARE = 1 / 16
_BOOKKEEPING_BYTES = 320  # Of a token in the trie.
_STEP_TOKENS = 1024
# A turn joins only if each running one then has room for this many more tokens, or it would soon be put back.
_HEADROOM = 16

_Key = tuple[int, tuple[float, int, float]]


class Scheduler:
    """Another thread may append to `waiting` and cancel a turn. All else belongs to one thread."""

    def __init__(
        self,
        model: Any,
        vocabulary_size: int,
        *,
        max_batch: int,
        cache_bytes: int | None,
        raw_logprobs: bool,
        batch_invariant: bool = False,
    ) -> None:
        self.runner: Runner = (LlamaRunner if is_llama_like(model) else StockRunner)(model.eval())
        self.waiting: deque[SequenceState] = deque()
        self.running: list[SequenceState] = []
        self._vocabulary_size, self._max_batch, self._raw_logprobs = vocabulary_size, max_batch, raw_logprobs
        self._batch_invariant = batch_invariant
        budget = _DEFAULT_BYTES if cache_bytes is None else cache_bytes
        self._max_distributions = int(budget * _DISTRIBUTIONS_SHARE) // (12 * vocabulary_size + 1024)
        self.capacity = int(budget * (1 - _DISTRIBUTIONS_SHARE)) // (self.runner.token_bytes + _BOOKKEEPING_BYTES)
        if cache_bytes is None:
            window = getattr(model.config.get_text_config(), "max_position_embeddings", _LONGEST_DEFAULT_WINDOW)
            self.capacity = max(self.capacity, min(window, _LONGEST_DEFAULT_WINDOW))
        self.clear()

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.running)

    def clear(self) -> None:
        """Forget all that was computed, and give its memory back. No turn may be running."""
        self.prefixes = PrefixCache(self.capacity)
        self._distributions: OrderedDict[_Key, Distribution] = OrderedDict()
        self.runner.reset(self.capacity)

    @torch.inference_mode()
    def step(self) -> list[SequenceState]:
        """The turns that ended: finished, cancelled or failed."""
        ended: list[SequenceState] = []
        try:
            spans = self._plan(ended)
            if spans:
                self._compute(spans)
        except Exception as error:  # noqa: BLE001 - every caller of the batch raises it
            for turn in self.running:
                turn.error = error
            ended += self.running
            self.running = []
            self.clear()  # Slots were promised that hold nothing.
        for turn in [turn for turn in self.running if turn.finished]:
            ended.append(self._remove(turn))
        return ended

    def _plan(self, ended: list[SequenceState]) -> dict[int, ScheduledTokens]:
        """The spans to compute, by their last slot. Older turns come first, for the step's tokens and for memory."""
        spans: dict[int, ScheduledTokens] = {}
        index, tokens_left = 0, _STEP_TOKENS
        while index < len(self.running) or (tokens_left > 0 and self._admit()):
            turn = self.running[index]
            self._catch_up(turn)
            if turn.finished or turn.cancelled:
                ended.append(self._remove(turn))
                continue
            start = len(turn.path)
            new = turn.token_ids[start : start + max(1, tokens_left)]
            if len(new) > self.prefixes.available:
                self.waiting.appendleft(self._remove(self.running[-1]))
                tokens_left = min(tokens_left, 0)
                continue
            self.prefixes.grow(turn.path, new)
            turn.uncached_tokens += len(turn.job.prompt[start : start + len(new)])
            if turn.path[-1] not in spans:
                # With nothing new, the last token runs again for its logits.
                spans[turn.path[-1]] = ScheduledTokens(new or turn.token_ids[-1:], turn.slots())
            index, tokens_left = index + 1, tokens_left - len(new)
        return spans

    def _admit(self) -> bool:
        if not self.waiting or len(self.running) >= self._max_batch:
            return False
        if self._batch_invariant:
            if self.running:
                return False
            self.clear()
        turn = self.waiting[0]
        self.prefixes.follow(turn.path, turn.token_ids)
        needed = len(turn.token_ids) - len(turn.path) + _HEADROOM * len(self.running)
        if needed > self.prefixes.available and not turn.cancelled:
            self.prefixes.release(turn.path)
            return False
        self.running.append(self.waiting.popleft())
        return True

    def _catch_up(self, turn: SequenceState) -> None:
        """Where another turn has been before, sampling needs no forward pass."""
        while not turn.finished:
            self.prefixes.follow(turn.path, turn.token_ids)
            if len(turn.path) < len(turn.token_ids) or (known := self._distributions.get(self._key(turn))) is None:
                return
            turn.sample(known)

    def _compute(self, spans: dict[int, ScheduledTokens]) -> None:
        # A model's output layer may be padded past its tokenizer; those ids mean nothing.
        logits = self.runner.run(list(spans.values()))[:, : self._vocabulary_size]
        ready = [(self._key(turn), turn) for turn in self.running if len(turn.path) == len(turn.token_ids)]
        if not ready:
            return
        distinct, row_of = dict(ready), {slot: row for row, slot in enumerate(spans)}
        logits = logits[[row_of[turn.path[-1]] for turn in distinct.values()]]
        samplings = [turn.job.sampling for turn in distinct.values()]
        found = distributions(logits, samplings, raw_logprobs=self._raw_logprobs)
        self._distributions.update(zip(distinct, found, strict=True))
        for key, turn in ready:
            turn.sample(self._distributions[key])
        while len(self._distributions) > self._max_distributions:
            self._distributions.popitem(last=False)

    def _key(self, turn: SequenceState) -> _Key:
        return self.prefixes.serial(turn.path[-1]), turn.sampling_key

    def _remove(self, turn: SequenceState) -> SequenceState:
        self.running.remove(turn)
        self.prefixes.release(turn.path)
        turn.forget_slots()
        return turn
