"""Merges a checkpoint's FSDP2 shards into a folder that `from_pretrained` loads.

verl's own merger rounds to bfloat16, which would cost a model trained on CPU its small updates.
"""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig


def export_model(checkpoint: Path, tokenizer: Any, out: Path, device: str) -> None:
    """`checkpoint` holds the shards. The tokenizer brings the chat template that the run used."""
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    ranks = json.loads((checkpoint / "fsdp_config.json").read_text())["world_size"]
    shards = [
        torch.load(checkpoint / f"model_world_size_{ranks}_rank_{rank}.pt", "cpu", weights_only=False, mmap=True)
        for rank in range(ranks)
    ]
    weights = {name: _merge([shard[name] for shard in shards]).to(dtype) for name in shards[0]}
    described = checkpoint / "huggingface"
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(described), dtype=dtype)
    model.load_state_dict(weights, assign=True)
    model.tie_weights()
    if (described / "generation_config.json").exists():
        model.generation_config = GenerationConfig.from_pretrained(described)

    scratch = out.with_name(f".{out.name}.part")
    model.save_pretrained(scratch)
    tokenizer.save_pretrained(scratch)
    if out.exists():
        shutil.rmtree(out)
    scratch.rename(out)


def _merge(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    first = parts[0]
    if not isinstance(first, DTensor):
        return first
    # The mesh's last axis holds the shards; an axis before it holds copies of them.
    shards = parts[: first.device_mesh.shape[-1]]
    return torch.cat([shard.to_local() for shard in shards], dim=first.placements[-1].dim)
