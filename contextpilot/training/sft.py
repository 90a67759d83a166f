"""`contextpilot sft`: demonstrations and solved trials as rows, then verl's SFT trainer, then an exported model."""

import hashlib
import logging
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig

from contextpilot.checklist import Checklist
from contextpilot.config.compose import as_literal
from contextpilot.config.environment import FLAG, read_variable
from contextpilot.errors import UserError
from contextpilot.files import write_text
from contextpilot.training.checkpoint_store import LATEST, hold, publish, staged
from contextpilot.training.export import export_model, save_tokenizer
from contextpilot.training.process import check_plugin_loaded, owning_run, prepare_process
from contextpilot.training.sft_preflight import WarmStart, sft_preflight, sft_preflight_in_verl
from contextpilot.training.sft_trials import lessons
from contextpilot.warmstart.demonstrations import write_demonstrations

logger = logging.getLogger(__name__)


def sft(config: DictConfig) -> None:
    checks, only_check = Checklist(), bool(read_variable("PREFLIGHT_ONLY", FLAG))
    with tempfile.TemporaryDirectory(prefix="contextpilot-") as scratch:
        start = sft_preflight(checks, config, Path(scratch), only_check=only_check)
        if only_check:
            prepare_process(config.trainer.device, Path(str(config.paths.monitor_dir)), local=True)
            sft_preflight_in_verl(checks, config)
            checks.report()
            return
        with hold(Path(config.trainer.default_local_dir)), owning_run():
            _train(config, start)


def _train(config: DictConfig, start: WarmStart) -> None:
    settings, agent, tasks, model, renderer = start.settings, start.agent, start.tasks, start.model, start.renderer
    data, trainer, folder = config.data, config.trainer, Path(config.trainer.default_local_dir)

    demonstrations = folder / "demonstrations.parquet"
    rows = write_demonstrations(tasks, agent, renderer, settings, demonstrations, lessons(start.trials))
    if rows < data.train_batch_size:
        raise UserError(f"The demonstrations are {rows} rows, fewer than TRAIN_BATCH_SIZE ({data.train_batch_size}).")
    _check_same_inputs(folder, model, demonstrations, resumes=trainer.resume_mode == "auto")
    if settings.warm_start.from_scratch:
        model = shutil.copytree(model, folder / "initial", dirs_exist_ok=True)
    in_epochs = rows // data.train_batch_size * trainer.total_epochs
    trainer.total_training_steps = min(in_epochs, trainer.total_training_steps or in_epochs)
    trainer.save_freq = trainer.save_freq or -1
    config.model.path, data.train_files = as_literal(str(model)), as_literal(str(demonstrations))

    prepare_process(trainer.device, Path(config.paths.monitor_dir), local=True)
    with tempfile.TemporaryDirectory(prefix="contextpilot-") as scratch:
        rendezvous = (Path(scratch) / "rendezvous").as_uri()
        if trainer.n_gpus_per_node == 1:
            _run_rank(0, config, rendezvous, renderer.tokenizer)
        else:
            torch.multiprocessing.spawn(
                _run_rank, (config, rendezvous, renderer.tokenizer), nprocs=trainer.n_gpus_per_node
            )
    step = (folder / LATEST).read_text().strip()
    export_model(folder / f"global_step_{step}", folder / "final")
    logger.info("The warm-started model is in %s", folder / "final")


def _check_same_inputs(folder: Path, model: Path, demonstrations: Path, *, resumes: bool) -> None:
    """verl resumes from any checkpoint in the folder, even one of another model, tokenizer or data."""
    with demonstrations.open("rb") as file:
        inputs = hashlib.file_digest(file, lambda: hashlib.sha256((model / "config.json").read_bytes())).hexdigest()
    record = folder / "inputs.sha256"
    if resumes and (folder / LATEST).exists() and record.exists() and record.read_text() != inputs:
        raise UserError(
            f"{folder} holds a warm start of another model, other tasks or trials, or other agent settings. "
            "Remove it, or set another SAVE_DIR."
        )
    write_text(record, inputs)


def _run_rank(rank: int, config: DictConfig, rendezvous: str, tokenizer: Any) -> None:
    ranks = str(config.trainer.n_gpus_per_node)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=ranks, DIST_INIT_METHOD=rendezvous)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")  # verl's worker reads them; the file is what is used.
    check_plugin_loaded(config.trainer.device)

    # verl reads the environment as it loads.
    from verl.trainer.sft_trainer import SFTTrainer
    from verl.utils.distributed import destroy_global_process_group, initialize_global_process_group

    if config.trainer.device == "cpu":
        import contextpilot.training.cpu.engine  # noqa: F401 - creates the process group
    else:
        initialize_global_process_group()
    trainer = SFTTrainer(config)
    if trainer.resume_global_step < trainer.total_training_steps:
        _save_whole_checkpoints(trainer.ckpt_handler, tokenizer)
        trainer.fit()
    else:
        logger.info("%s already holds this warm start; remove it to train anew.", config.trainer.default_local_dir)
    destroy_global_process_group()


def _save_whole_checkpoints(handler: Any, tokenizer: Any) -> None:
    """verl's handler deletes the previous checkpoint before it has named the new one."""
    folder, keep, save = Path(handler.default_local_dir), handler.max_ckpt_to_keep, handler.save_checkpoint
    handler.default_local_dir, handler.max_ckpt_to_keep = str(staged(folder, 0).parent), None

    def save_and_publish(step: int) -> None:
        save(step)
        if handler.rank == 0:
            save_tokenizer(staged(folder, step), tokenizer)
            publish(folder, step, keep, {})
        torch.distributed.barrier()

    handler.save_checkpoint = save_and_publish
