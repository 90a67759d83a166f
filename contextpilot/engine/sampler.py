"""Temperature, top-k and top-p, in vLLM's order, for a batch whose rows each have their own."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from contextpilot.policy.entropy import TOP_LOGPROBS
from contextpilot.settings import Sampling


class Distribution(NamedTuple):
    """What may follow one sequence. All the requests that reach that sequence draw from it."""

    token_ids: NDArray[np.int64]
    """Ascending: those that top-k leaves. The next two have a figure for each."""
    cumulative: NDArray[np.float64]
    logprobs: NDArray[np.float32]
    likeliest: list[float]

    def draw(self, uniform: float) -> int:
        """Each request brings its own number in [0, 1), so its draw does not depend on its batch."""
        return self.token_ids.item(self.cumulative.searchsorted(uniform * self.cumulative[-1], "right"))

    def logprob(self, drawn: int) -> float:
        return self.logprobs.item(self.token_ids.searchsorted(drawn))


def distributions(logits: torch.Tensor, samplings: Sequence[Sampling], *, raw_logprobs: bool) -> list[Distribution]:
    """One a row. Their log-probs are those of what is sampled, or with `raw_logprobs` or greedily the model's own."""
    if not np.isfinite(logits.amax(-1).numpy()).all():
        raise FloatingPointError("The model's logits are not finite, so its weights have probably diverged")
    alike: dict[tuple[float, int, float], list[int]] = {}
    for row, sampling in enumerate(samplings):
        alike.setdefault((sampling.temperature, sampling.top_k, sampling.top_p), []).append(row)
    found: dict[int, Distribution] = {}
    for settings, rows in alike.items():
        own = logits if len(alike) == 1 else logits[rows]
        found.update(zip(rows, _distributions(own, *settings, raw_logprobs), strict=True))
    return [found[row] for row in range(len(samplings))]


def _distributions(logits: torch.Tensor, temperature: float, top_k: int, top_p: float, raw: bool) -> list[Distribution]:
    if temperature == 0:
        token_ids, logprobs, raw = logits.argmax(-1, keepdim=True), logits.new_zeros(len(logits), 1), True
    else:
        token_ids, logprobs = _candidates(logits, temperature, top_k, top_p)
    cumulative = logprobs.double().exp_().cumsum_(-1)
    measured = logits.log_softmax(-1) if raw else logprobs
    reported = measured.gather(-1, token_ids) if raw else logprobs
    likeliest = measured.topk(min(TOP_LOGPROBS, measured.shape[-1])).values.tolist()
    return list(map(Distribution, token_ids.numpy(), cumulative.numpy(), reported.numpy(), likeliest))


def _candidates(logits: torch.Tensor, temperature: float, top_k: int, top_p: float) -> Sequence[torch.Tensor]:
    """Token ids and their log-probs. Past top-k, no work or memory follows the size of the vocabulary."""
    vocabulary = logits.shape[-1]
    kept = top_k if 0 < top_k < vocabulary else vocabulary
    if kept == vocabulary and top_p >= 1:
        return _every_token(vocabulary).expand_as(logits), _scale(logits, temperature).log_softmax(-1)
    best, token_ids = logits.topk(kept)
    best = _scale(best, temperature)
    if top_p < 1:
        probabilities = best.softmax(-1)
        beyond_top_p = probabilities.cumsum(-1) - probabilities >= top_p
        beyond_top_p[:, 0] = False  # A tiny top-p rounds to 0, and must still leave one token.
        best.masked_fill_(beyond_top_p, -torch.inf)
    # In the order of ids, so that rounding between two nearly equal tokens cannot change a seeded draw.
    logprobs = best.log_softmax(-1)
    if kept == vocabulary:
        return _every_token(vocabulary).expand_as(logits), best.scatter_(-1, token_ids, logprobs)
    token_ids, order = token_ids.sort()
    return token_ids, logprobs.gather(-1, order)


def _scale(logits: torch.Tensor, temperature: float) -> torch.Tensor:
    """Applies the temperature. The largest logit is moved to 0 first, so that no temperature makes it overflow."""
    limits = torch.finfo(logits.dtype)
    return (logits - logits.amax(-1, keepdim=True)).div_(min(max(temperature, limits.tiny), limits.max))


@cache
def _every_token(vocabulary: int) -> torch.Tensor:
    return torch.arange(vocabulary)
