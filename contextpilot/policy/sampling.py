"""Temperature, top-k and top-p, in vLLM's order, for a batch whose rows each have their own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from contextpilot.policy.entropy import TOP_LOGPROBS
from contextpilot.settings import Sampling


class Distribution(NamedTuple):
    """What may follow one sequence. All the requests that reach that sequence draw from it."""

    cumulative: NDArray[np.float64]
    logprobs: NDArray[np.float32]
    likeliest: list[float]

    def draw(self, uniform: float) -> int:
        """Each request brings its own number in [0, 1), so its draw does not depend on its batch."""
        return int(self.cumulative.searchsorted(uniform * self.cumulative[-1], "right"))


def distributions(logits: torch.Tensor, samplings: Sequence[Sampling], *, raw_logprobs: bool) -> list[Distribution]:
    """One a row. Their log-probs are those of what is sampled, or with `raw_logprobs` the model's own."""
    if all(each.temperature == 1 and each.top_k <= 0 and each.top_p == 1 for each in samplings):
        logprobs = logits.log_softmax(-1)
    else:
        temperatures = torch.tensor([each.temperature for each in samplings])
        top_ks = torch.tensor([each.top_k for each in samplings])
        logprobs = sampling_logprobs(logits, temperatures, top_ks, torch.tensor([each.top_p for each in samplings]))
    cumulative = logprobs.double().exp_().cumsum_(-1).numpy()
    if np.isnan(cumulative[:, -1]).any():
        raise FloatingPointError("The model's logits are not finite, so its weights have probably diverged")
    for row, sampling in enumerate(samplings):
        if sampling.temperature == 0:
            cumulative[row] = np.arange(logits.shape[-1]) >= int(logits[row].argmax())
    reported = logits.log_softmax(-1) if raw_logprobs else logprobs
    return list(map(Distribution, cumulative, reported.numpy(), reported.topk(TOP_LOGPROBS).values.tolist()))


def sampling_logprobs(
    logits: torch.Tensor, temperatures: torch.Tensor, top_ks: torch.Tensor, top_ps: torch.Tensor
) -> torch.Tensor:
    """Log-probs of the distribution that is sampled. A greedy row (temperature 0) keeps the model's own."""
    greedy = temperatures == 0
    scaled = logits.float() / temperatures.masked_fill(greedy, 1.0)[:, None]
    vocabulary = scaled.shape[-1]
    top_ks = top_ks.masked_fill(greedy | (top_ks <= 0), vocabulary).clamp(max=vocabulary)
    top_ps = top_ps.masked_fill(greedy, 1.0)
    if bool((top_ks == vocabulary).all() & (top_ps >= 1).all()):
        return scaled.log_softmax(-1)
    best, token_ids = scaled.topk(int(top_ks.max()))
    best = best.masked_fill(torch.arange(best.shape[-1]) >= top_ks[:, None], -torch.inf)
    probabilities = best.softmax(-1)
    mass_before = probabilities.cumsum(-1) - probabilities
    best = best.masked_fill((mass_before >= top_ps[:, None]) & (top_ps[:, None] < 1), -torch.inf)
    return torch.full_like(scaled, -torch.inf).scatter(-1, token_ids, best.log_softmax(-1))
