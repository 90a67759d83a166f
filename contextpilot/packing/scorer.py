"""One pass over a pack, with logits only where a trained token is predicted."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from contextpilot.packing.attention import NAME
from contextpilot.packing.cpu_attention import CpuAttention
from contextpilot.packing.flex_attention import FlexAttention
from contextpilot.packing.last_layer import Ending, allow_ending
from contextpilot.packing.pack import Pack

# In these, a layer is attention and then an MLP, each after a norm, and the logits are a plain product.
_MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")


class Scores(NamedTuple):
    """Of the trained tokens, row by row."""

    logprobs: torch.Tensor
    entropy: torch.Tensor | None


def why_unpackable(config: Any) -> str | None:
    """`config` is a transformers model's."""
    if config.model_type not in _MODEL_TYPES:
        return f"the model type {config.model_type} is not one of {', '.join(_MODEL_TYPES)}"
    if config._attn_implementation != NAME:
        return f"attn_implementation is {config._attn_implementation}, not {NAME}"
    if getattr(config, "sliding_window", None):
        return "the model attends within a sliding window"
    if config.attention_dropout:
        return "the model has attention dropout"
    if (rope := config.rope_parameters["rope_type"]) in ("dynamic", "longrope"):
        return f"{rope} rotary positions depend on the longest row of a pass"
    return None


def score(model: Any, pack: Pack, *, temperature: float, logit_tokens: int, entropy: bool = False) -> Scores:
    """At most `logit_tokens` positions have logits at a time, in the backward pass too."""
    if reason := why_unpackable(model.config):
        raise ValueError(f"This model cannot score a pack: {reason}")
    device = _device(model)
    # Rows that fork at a trained token share its logits, and rows that agree on it share its score as well.
    vocabulary = model.config.vocab_size
    pairs, pair_of_token = (pack.predictors * vocabulary + pack.targets).unique(return_inverse=True)
    places, place_of_pair = (pairs // vocabulary).unique_consecutive(return_inverse=True)
    states = final_states(model, pack, places).split(logit_tokens)
    sizes = torch.bincount(place_of_pair // logit_tokens, minlength=1).tolist()
    lines, targets = ((values.to(device)).split(sizes) for values in (place_of_pair % logit_tokens, pairs % vocabulary))

    run = partial(_score_slice, model.get_output_embeddings().weight, temperature, entropy)
    if len(states) > 1 and torch.is_grad_enabled():
        run = partial(checkpoint, run, use_reentrant=False)
    found = torch.cat([run(*arguments) for arguments in zip(states, lines, targets, strict=True)], dim=1)
    found = found[:, pair_of_token.to(device)]
    return Scores(found[0].clone(), found[1].clone() if entropy else None)


def final_states(model: Any, pack: Pack, places: torch.Tensor) -> torch.Tensor:
    """What the output layer reads at these places."""
    device = _device(model)
    places, flex = places.to(device), None if device.type == "cpu" else FlexAttention(pack, device)
    allow_ending(model.model.layers[-1])
    return model.model(
        input_ids=pack.token_ids[None].to(device),
        position_ids=pack.positions[None].to(device),
        attend_in_pack=flex or CpuAttention(pack),
        ending=Ending(places, partial(flex.at, places) if flex else CpuAttention(pack, places)),
        use_cache=False,
    ).last_hidden_state[0]


def _device(model: Any) -> torch.device:
    # Under FSDP with offloading, untied embeddings are still on the CPU when a pass begins.
    return model.get_output_embeddings().weight.device


def _score_slice(weight: Any, temperature: float, entropy: bool, states: Any, lines: Any, targets: Any) -> Any:
    logits = torch.nn.functional.linear(states, weight)
    logprobs = (logits.to(torch.promote_types(logits.dtype, torch.float32)) / temperature).log_softmax(-1)
    found = [logprobs[lines, targets]]
    if entropy:
        found.append(-(logprobs.exp() * logprobs).sum(-1)[lines])
    return torch.stack(found)
