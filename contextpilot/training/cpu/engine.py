"""The FSDP engine of a rank on a CPU."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from verl.utils.fsdp_utils import merged_lora_context, normalize_peft_param_name

from contextpilot.heap import release_free_memory
from contextpilot.training.ranks.packed_engine import PackedEngine


class CpuEngine(PackedEngine):
    def _build_fsdp_module(self, module: Any) -> Any:
        # verl offloads a reference model to pinned memory, which needs a GPU.
        config: Any = self.engine_config
        self.engine_config: Any = replace(config, forward_only=False)
        try:
            return super()._build_fsdp_module(module)
        finally:
            self.engine_config = config

    def save_checkpoint(self, *arguments: Any, **options: Any) -> None:
        """Save, after giving back the memory that the update's activations took."""
        release_free_memory()
        super().save_checkpoint(*arguments, **options)

    def _merged_lora_per_tensor_param(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Yield the weights with the LoRA adapter merged in. verl's own would round them to bfloat16."""
        with merged_lora_context(self.module, backup_adapters=True):
            for name, weight in normalize_peft_param_name(self.module.state_dict()).items():
                # A copy, since the merge is undone afterwards.
                yield name, (weight.full_tensor() if isinstance(weight, DTensor) else weight).clone()
