"""LoRA adapters in checkpoints, and merging them into their base model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model

from contextpilot.errors import UserError
from contextpilot.identity import SFT_MODEL, STARTING_MODEL
from contextpilot.serving.model import weights_digest
from contextpilot.training.checkpoints.store import ADAPTER


def split_weights(weights: Mapping[str, torch.Tensor]) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
    """Split a peft model's weights into the base model's, under their own names, and the adapter's."""
    adapter = {name: tensor for name, tensor in weights.items() if ".lora_" in name}
    base = {
        name.removeprefix("base_model.model.").replace(".base_layer.", "."): tensor
        for name, tensor in weights.items()
        if name not in adapter
    }
    return base, adapter


def base_model_of(shards: Path, manifest: Mapping[str, Any] | None) -> Path:
    """Return the model that a checkpoint's adapter was trained on, for a checkpoint that holds only the adapter."""
    base = Path(str(LoraConfig.from_pretrained(str(shards / ADAPTER)).base_model_name_or_path))
    run = manifest["run"] if manifest else {}
    trained_on = run.get(STARTING_MODEL) or run.get(SFT_MODEL)
    if not (base / "config.json").is_file() or trained_on not in (None, weights_digest(base)):
        raise UserError(f"{shards} holds only a LoRA adapter, and the model that it was trained on is not in {base}.")
    return base


def merge_adapter(model: Any, adapter: Mapping[str, torch.Tensor], shards: Path, out: Path) -> Any:
    """Return `model` with the adapter merged in, and save the adapter alone in `out` as peft does."""
    config = LoraConfig.from_pretrained(str(shards / ADAPTER))
    model.name_or_path = config.base_model_name_or_path
    adapted = get_peft_model(model, config)
    loaded = adapted.load_state_dict(adapter, strict=False)
    wrong = loaded.unexpected_keys + [name for name in loaded.missing_keys if ".lora_" in name]
    if wrong:
        raise UserError(f"The LoRA weights in {shards} do not match its {ADAPTER}/adapter_config.json: {wrong[0]}.")
    adapted.save_pretrained(str(out / ADAPTER), save_embedding_layers=False)
    return adapted.merge_and_unload()
