"""The embedded engine's distributions over the whole vocabulary, to compare with others'."""

import torch

from contextpilot.engine.sampler import distributions
from contextpilot.settings import Sampling


def sampling_logprobs(logits, settings):
    """`settings` has a (temperature, top-k, top-p) for each row."""
    samplings = [Sampling(temperature=temperature, top_k=top_k, top_p=top_p) for temperature, top_k, top_p in settings]
    logprobs = torch.full_like(logits, -torch.inf)
    for row, found in zip(logprobs, distributions(logits, samplings, raw_logprobs=False), strict=True):
        row[found.token_ids.tolist()] = torch.tensor([found.logprob(token_id) for token_id in found.token_ids])
    return logprobs
