"""`contextpilot sft`: the teacher's demonstrations, then verl's SFT trainer, then an exported model."""

import hashlib
import logging
import os
import tempfile
from pathlib import Path

import torch
from omegaconf import DictConfig

from contextpilot.agent.agent import Agent
from contextpilot.config.compose import as_literal, freeze, read_settings
from contextpilot.config.environment import FLAG, read_variable
from contextpilot.errors import UserError
from contextpilot.files import write_text
from contextpilot.policy.loading import load_renderer, locate_model
from contextpilot.training.export import export_model
from contextpilot.training.inputs import check_gpus, check_questions_fit, check_window, load_tasks, settle_paths
from contextpilot.training.process import check_plugin_loaded, prepare_process
from contextpilot.training.rules import check_sft_rules
from contextpilot.warmstart.demonstrations import write_demonstrations
from contextpilot.warmstart.scratch import create_model
from contextpilot.warmstart.teacher import check_teachable

logger = logging.getLogger(__name__)

_LATEST = "latest_checkpointed_iteration.txt"


def sft(config: DictConfig) -> None:
    freeze(config)
    settings, data, trainer = read_settings(config), config.data, config.trainer
    check_sft_rules(config, settings)
    settle_paths(config)
    folder = Path(trainer.default_local_dir)
    agent = Agent(settings.agent)
    tasks = load_tasks(data.train_files, data.document_dir, data.train_max_samples)
    check_teachable(tasks, agent.tool_names)
    if trainer.device == "cuda":
        check_gpus(trainer.n_gpus_per_node)
    if settings.warm_start.from_scratch:
        model = create_model(folder / "initial", tasks, agent, settings)
    else:
        model = locate_model(str(config.model.path))
    check_window(model, settings.limits)
    renderer = load_renderer(model, agent.tool_schemas, settings.template)
    check_questions_fit(tasks, agent, renderer, settings.limits, settings.limits.stop_tokens)
    if read_variable("PREFLIGHT_ONLY", FLAG):
        logger.info("The checks pass. PREFLIGHT_ONLY is set, so nothing is launched.")
        return

    demonstrations = folder / "demonstrations.parquet"
    rows = write_demonstrations(tasks, agent, renderer, settings, demonstrations)
    if rows < data.train_batch_size:
        raise UserError(f"The teacher gave {rows} rows, fewer than TRAIN_BATCH_SIZE ({data.train_batch_size}).")
    _check_same_inputs(folder, model, demonstrations, resumes=trainer.resume_mode == "auto")
    in_epochs = rows // data.train_batch_size * trainer.total_epochs
    trainer.total_training_steps = min(in_epochs, trainer.total_training_steps or in_epochs)
    trainer.save_freq = trainer.save_freq or -1
    config.model.path, data.train_files = as_literal(str(model)), as_literal(str(demonstrations))

    prepare_process(trainer.device, Path(config.paths.monitor_dir), local=True)
    with tempfile.TemporaryDirectory(prefix="contextpilot-") as scratch:
        rendezvous = (Path(scratch) / "rendezvous").as_uri()
        if trainer.n_gpus_per_node == 1:
            _run_rank(0, config, rendezvous)
        else:
            torch.multiprocessing.spawn(_run_rank, (config, rendezvous), nprocs=trainer.n_gpus_per_node)
    step = (folder / _LATEST).read_text().strip()
    export_model(folder / f"global_step_{step}", renderer.tokenizer, folder / "final", trainer.device)
    logger.info("The warm-started model is in %s", folder / "final")


def _check_same_inputs(folder: Path, model: Path, demonstrations: Path, *, resumes: bool) -> None:
    """verl resumes from any checkpoint in the folder, even one of another model, tokenizer or data."""
    with demonstrations.open("rb") as file:
        inputs = hashlib.file_digest(file, lambda: hashlib.sha256((model / "config.json").read_bytes())).hexdigest()
    record = folder / "inputs.sha256"
    if resumes and (folder / _LATEST).exists() and record.exists() and record.read_text() != inputs:
        raise UserError(
            f"{folder} holds a warm start of another model, other tasks or other agent settings. "
            "Remove it, or set another SAVE_DIR."
        )
    write_text(record, inputs)


def _run_rank(rank: int, config: DictConfig, rendezvous: str) -> None:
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
        trainer.fit()
    else:
        logger.info("%s already holds this warm start; remove it to train anew.", config.trainer.default_local_dir)
    destroy_global_process_group()
