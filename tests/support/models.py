"""A tiny random transformer, and the plain forward pass that the engine is held against."""

import torch
from transformers import Qwen3Config, Qwen3ForCausalLM


def random_model(vocabulary_size, seed=0):
    """Its weights are large, so that a wrong token, position or mask anywhere shows in the log-probs."""
    config = Qwen3Config(
        vocab_size=vocabulary_size,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=16,
        initializer_range=0.3,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return Qwen3ForCausalLM(config).eval()


@torch.inference_mode()
def logprobs_at(model, token_ids, places, temperature=1.0):
    """The distribution of the token at each of `places`, from one pass with no cache, mask or batch."""
    before = torch.tensor(list(places)) - 1
    logits = model(torch.tensor([token_ids]), use_cache=False, logits_to_keep=before).logits[0]
    return (logits / temperature).log_softmax(-1)


def plain_logprobs(model, token_ids, places, temperature=1.0):
    """The log-prob of the token that stands at each of `places`."""
    distributions = logprobs_at(model, token_ids, places, temperature)
    return [float(logprobs[token_ids[place]]) for logprobs, place in zip(distributions, places, strict=True)]
