"""Imported by each training rank through `model.external_lib`: the gloo group, the engine and the weight sender."""

import os
from dataclasses import replace
from typing import Any

import torch
from verl.workers.engine import EngineRegistry
from verl.workers.rollout.base import _ROLLOUT_REGISTRY

from contextpilot.training.cpu.threads import use_cores
from contextpilot.training.ranks.packed_engine import PackedEngine


@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu")
class CpuEngine(PackedEngine):
    def _build_fsdp_module(self, module: Any) -> Any:
        # verl offloads a reference model to pinned memory, which needs a GPU.
        config: Any = self.engine_config
        self.engine_config: Any = replace(config, forward_only=False)
        try:
            return super()._build_fsdp_module(module)
        finally:
            self.engine_config = config


_ROLLOUT_REGISTRY["embedded", "async"] = "contextpilot.training.cpu.server.WeightSender"

# verl would ask for the backend "cpu:gloo,cpu:gloo", which torch rejects; it keeps a group that exists.
if "RANK" in os.environ and not torch.distributed.is_initialized():
    torch.distributed.init_process_group(
        "gloo",
        init_method=os.environ.get("DIST_INIT_METHOD", "env://"),
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
    )
    use_cores(torch.distributed.get_world_size())
