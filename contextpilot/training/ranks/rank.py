"""A training rank: the process that holds one shard of the model."""

import os
from typing import Any

import torch
from verl.utils.device import get_device_name
from verl.workers.engine import EngineRegistry
from verl.workers.engine_workers import ActorRolloutRefWorker

from contextpilot.training import patches
from contextpilot.training.cpu.engine import CpuEngine
from contextpilot.training.cpu.hardware import use_cores
from contextpilot.training.ranks.packed_engine import PackedEngine, cut_into_packs

EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cuda", vendor="nvidia")(PackedEngine)
EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu")(CpuEngine)


class Rank(ActorRolloutRefWorker):
    """verl's worker for the actor and the reference model, in a process that is prepared for our engines."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        prepare_rank()
        super().__init__(*arguments, **options)


def prepare_rank() -> None:
    """Apply a rank's patches, and on a CPU join its process group. Call this before verl builds an engine."""
    patches.keep_output_layer_in_root_group()
    patches.cut_micro_batches_with(cut_into_packs)
    patches.use_our_weight_senders()
    # verl would ask for the backend "cpu:gloo,cpu:gloo", which torch rejects. It keeps a group that exists.
    if get_device_name() == "cpu" and not torch.distributed.is_initialized():
        torch.distributed.init_process_group(
            "gloo",
            init_method=os.environ.get("DIST_INIT_METHOD", "env://"),
            rank=int(os.environ["RANK"]),
            world_size=int(os.environ["WORLD_SIZE"]),
        )
        use_cores(torch.distributed.get_world_size())
