"""Temperature, top-k and top-p, in vLLM's order, for a batch whose rows each have their own."""

import torch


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


def draw(logprobs: torch.Tensor, uniforms: torch.Tensor, greedy: torch.Tensor) -> torch.Tensor:
    """One token a row. Each row brings its own number in [0, 1), so its draw does not depend on its batch."""
    cumulative = logprobs.double().exp().cumsum(-1)
    drawn = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True)[:, 0]
    return torch.where(greedy, logprobs.argmax(-1), drawn)
