"""The last layer, finished only where a trained token is predicted: no later layer reads its other positions."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from transformers.models.llama.modeling_llama import rotate_half


class Ending(NamedTuple):
    places: torch.Tensor
    attend: Callable[..., torch.Tensor]
    """Attention for the queries at those places alone."""


def allow_ending(layer: Any) -> None:
    """For good, since gradient checkpointing runs the layer again long after the pass. Other calls are unchanged."""
    if getattr(layer.forward, "func", None) is not _forward:
        layer.forward = partial(_forward, layer, layer.forward)


def _forward(
    layer: Any, whole: Callable[..., Any], hidden: Any, *arguments: Any, ending: Ending | None = None, **options: Any
) -> Any:
    if ending is None:
        return whole(hidden, *arguments, **options)
    attended = _attend(layer.self_attn, layer.input_layernorm(hidden), ending, *options["position_embeddings"])
    hidden = hidden[:, ending.places] + attended
    return hidden + layer.mlp(layer.post_attention_layernorm(hidden))


def _attend(attention: Any, hidden: Any, ending: Ending, cos: Any, sin: Any) -> Any:
    def heads(name: str, places: Any) -> Any:
        states = getattr(attention, f"{name}_proj")(hidden[:, places]).unflatten(-1, (-1, attention.head_dim))
        if norm := getattr(attention, f"{name}_norm", None):
            states = norm(states)
        if name != "v":
            states = states * cos[:, places, None] + rotate_half(states) * sin[:, places, None]
        return states.transpose(1, 2)

    mixed = ending.attend(
        heads("q", ending.places), heads("k", slice(None)), heads("v", slice(None)), attention.scaling
    )
    return attention.o_proj(mixed.transpose(1, 2).flatten(2))
