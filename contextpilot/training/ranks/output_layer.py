"""Imported by each training rank: lets verl's fused kernel work on a model with an output layer of its own.

verl gives that layer its own FSDP2 group, which is gathered only when the layer is called, and the fused kernel reads
its weight without calling it. In the root's group, where a tied layer is too, it is whole throughout the pass.
"""

from typing import Any

from verl.utils import fsdp_utils

_verls_targets = fsdp_utils._select_fsdp2_wrap_targets


def _targets_but_output_layer(model: Any, layer_names: Any) -> list[Any]:
    return [module for module in _verls_targets(model, layer_names) if module is not model.get_output_embeddings()]


fsdp_utils._select_fsdp2_wrap_targets = _targets_but_output_layer
