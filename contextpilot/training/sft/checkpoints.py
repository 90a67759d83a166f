"""Saving and resuming around verl's SFT trainer."""

from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig

from contextpilot.errors import UserError
from contextpilot.identity import differences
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


def mend_checkpoints(trainer: Any, tokenizer: Any, identity: dict[str, Any]) -> None:
    """verl's handler deletes the previous checkpoint before it has named the new one."""
    if trainer.resume_global_step % trainer.steps_per_epoch == 0:
        # The loader would begin the next epoch at the end of the last, and that epoch would be skipped.
        trainer.train_dataloader.next_iter_state = None
    handler = trainer.ckpt_handler
    folder, keep, save = Path(handler.default_local_dir), handler.max_ckpt_to_keep, handler.save_checkpoint
    handler.default_local_dir, handler.max_ckpt_to_keep = str(staged(folder, 0).parent), None

    def save_and_publish(step: int) -> None:
        save(step)
        if handler.rank == 0:
            save_tokenizer(staged(folder, step), tokenizer)
            publish(folder, step, keep, identity)
        torch.distributed.barrier()

    handler.save_checkpoint = save_and_publish
