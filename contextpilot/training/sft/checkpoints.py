"""Saving and resuming around verl's SFT trainer."""

from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig

from contextpilot.errors import UserError
from contextpilot.identity import differences
from contextpilot.training import patches
from contextpilot.training.checkpoints.export import save_tokenizer
from contextpilot.training.checkpoints.store import checkpoints_in, publish, read_manifest, staged


def check_same_run(config: DictConfig, identity: dict[str, Any]) -> None:
    """verl resumes from any checkpoint in the folder, even one of another model or data."""
    folder = Path(config.trainer.default_local_dir)
    if config.trainer.resume_mode != "auto" or not (saved := checkpoints_in(folder)):
        return
    manifest = read_manifest(saved[max(saved)])
    if manifest and (changes := differences(manifest["run"], identity)):
        raise UserError(
            f"{folder} holds a warm start that differs from this one in: {'; '.join(changes)}. "
            "Remove it, or set another SAVE_DIR."
        )


def save_checkpoints_whole(trainer: Any, tokenizer: Any, identity: dict[str, Any]) -> None:
    """Make verl's SFT trainer save through our store, in which a checkpoint is whole or absent."""
    handler = trainer.ckpt_handler
    folder, keep = Path(handler.default_local_dir), handler.max_ckpt_to_keep

    def publish_step(step: int) -> None:
        if handler.rank == 0:
            save_tokenizer(staged(folder, step), tokenizer)
            publish(folder, step, keep, identity)
        torch.distributed.barrier()

    patches.stage_sft_checkpoints(trainer, str(staged(folder, 0).parent), publish_step)
