"""The last layer, finished only where a trained token is predicted: no later layer reads its other positions."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch


class Ending(NamedTuple):
    places: torch.Tensor
    attend: Callable[..., torch.Tensor]
    """Attention that need be right at those places only."""


def allow_ending(layer: Any) -> None:
    """For good, since gradient checkpointing runs the layer again long after the pass. Other calls are unchanged."""
    if getattr(layer.forward, "func", None) is not _forward:
        layer.forward = partial(_forward, layer, layer.forward)


def _forward(
    layer: Any, whole: Callable[..., Any], hidden: Any, *arguments: Any, ending: Ending | None = None, **options: Any
) -> Any:
    if ending is None:
        return whole(hidden, *arguments, **options)
    attended, _ = layer.self_attn(layer.input_layernorm(hidden), **options | {"attend_in_pack": ending.attend})
    hidden = hidden[:, ending.places] + attended[:, ending.places]
    return hidden + layer.mlp(layer.post_attention_layernorm(hidden))
