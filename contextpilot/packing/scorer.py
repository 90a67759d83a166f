"""One pass over a pack, with logits only where a trained token is predicted."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from contextpilot.packing.attention import NAME
from contextpilot.packing.cpu_attention import CpuAttention
from contextpilot.packing.flex_attention import FlexAttention
from contextpilot.packing.pack import Pack

# In these, only attention mixes tokens, and the logits are not scaled or capped after the output layer.
_MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")
# In bf16, a CPU builds and keeps a kernel for each shape of a product, so sizes are rounded up to few.
_CPU_BF16_MULTIPLE = 64


class Scores(NamedTuple):
    """Log-probs and entropies of the trained tokens, row by row."""

    logprobs: torch.Tensor
    entropy: torch.Tensor | None


def why_unpackable(config: Any) -> str | None:
    """Why the model with this transformers config cannot score a pack, or None if it can."""
    if config.model_type not in _MODEL_TYPES:
        return f"the model type {config.model_type} is not one of {', '.join(_MODEL_TYPES)}"
    if config._attn_implementation != NAME:
        return f"attn_implementation is {config._attn_implementation}, not {NAME}"
    if getattr(config, "sliding_window", None):
        return "the model attends within a sliding window"
    if config.attention_dropout:
        return "the model has attention dropout"
    rope = config.rope_parameters["rope_type"]
    if rope in ("dynamic", "longrope"):
        return f"{rope} rotary positions depend on the longest row of a pass"
    return None


def logit_cap(config: Any) -> float | None:
    """The bound that Gemma squeezes its logits into."""
    return getattr(config.get_text_config(), "final_logit_softcapping", None)


def score(
    model: Any, pack: Pack, *, temperature: float, logit_tokens: int, entropy: bool = False, alone: bool = False
) -> Scores:
    """Score a pack's trained tokens with a transformers model, which peft may have wrapped.

    At most `logit_tokens` positions have logits at a time, in the backward pass too.
    With `alone` the pack is a single row, which any model reads with its ordinary attention.
    """
    reason = None if alone else why_unpackable(model.config)
    if reason:
        raise ValueError(f"This model cannot score a pack: {reason}")
    output_layer = model.get_output_embeddings()
    # Under FSDP with offloading, untied input embeddings are still on the CPU when a pass begins.
    device = output_layer.weight.device
    multiple = _CPU_BF16_MULTIPLE if device.type == "cpu" and torch.is_autocast_enabled("cpu") else 1
    pack = pack.padded(multiple)
    attention: dict[str, Any] = {}
    if not alone:
        attention["attend_in_pack"] = CpuAttention(pack) if device.type == "cpu" else FlexAttention(pack, device)
    hidden = model.get_decoder()(
        input_ids=pack.token_ids[None].to(device),
        position_ids=pack.positions[None].to(device),
        use_cache=False,
        **attention,
    ).last_hidden_state[0]

    # Rows that fork at a trained token share its logits, and rows that agree on it share its score as well.
    vocabulary = model.config.get_text_config().vocab_size
    pairs, pair_of_token = (pack.predictors * vocabulary + pack.targets).unique(return_inverse=True)
    predictors, predictor_of_pair = (pairs // vocabulary).unique_consecutive(return_inverse=True)
    states = hidden[predictors.to(device)].split(logit_tokens)
    pairs_per_slice = torch.bincount(predictor_of_pair // logit_tokens, minlength=1).tolist()
    offsets = (predictor_of_pair % logit_tokens).to(device).split(pairs_per_slice)
    targets = (pairs % vocabulary).to(device).split(pairs_per_slice)

    states = [pad(part, (0, 0, 0, -len(part) % multiple)) for part in states]
    score_slice = partial(_score_slice, output_layer, logit_cap(model.config), temperature, entropy)
    if len(states) > 1 and torch.is_grad_enabled():
        score_slice = partial(checkpoint, score_slice, use_reentrant=False)
    by_slice = map(score_slice, states, offsets, targets)
    logprobs, *entropies = (torch.cat(parts)[pair_of_token.to(device)] for parts in zip(*by_slice, strict=True))
    return Scores(logprobs, entropies[0] if entropy else None)


def _score_slice(
    output_layer: Any, cap: float | None, temperature: float, entropy: bool, states: Any, offsets: Any, targets: Any
) -> Any:
    """The log-prob of each target, predicted from the state at its offset; with `entropy`, that follows."""
    logits = output_layer(states)
    if cap:
        logits = cap * (logits / cap).tanh()
    logprobs = (logits.to(torch.promote_types(logits.dtype, torch.float32)) / temperature).log_softmax(-1)
    scores = [logprobs[offsets, targets]]
    if entropy:
        scores.append(-(logprobs.exp() * logprobs).sum(-1)[offsets])
    return tuple(scores)  # Apart, so that an entropy which is only logged has no backward pass.
