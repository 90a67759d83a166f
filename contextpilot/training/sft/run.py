"""`contextpilot sft`: demonstrations and solved trials as rows, then verl's SFT trainer, then an exported model."""

import logging
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from contextpilot.checklist import Checklist
from contextpilot.engine.precision import cpu_precision
from contextpilot.errors import UserError
from contextpilot.identity import EPISODE_BATCHES, Identity, differences, sft_identity
from contextpilot.settings.loading.compose import as_literal
from contextpilot.settings.loading.environment import FLAG, read_variable
from contextpilot.training.checkpoints.export import export_final
from contextpilot.training.checkpoints.store import LATEST, checkpoints_in, hold, read_manifest
from contextpilot.training.cluster.process import check_plugin_loaded, owning_run, prepare_process
from contextpilot.training.console import quiet_console
from contextpilot.training.monitor import log_file
from contextpilot.training.preflight.validation import check_with_verl
from contextpilot.training.ranks.libraries import drop_released_libraries
from contextpilot.training.sft.preflight import WarmStart, sft_preflight
from contextpilot.training.sft.trials import lessons
from contextpilot.warmstart.demonstrations import write_demonstrations

logger = logging.getLogger(__name__)

_PRECISION = "engine.mixed_precision.param_dtype"


def sft(config: DictConfig) -> None:
    checks, only_check = Checklist(), bool(read_variable("PREFLIGHT_ONLY", FLAG))
    drop_released_libraries(config.model)
    with tempfile.TemporaryDirectory(prefix="contextpilot-") as scratch:
        start = sft_preflight(checks, config, Path(scratch), only_check=only_check)
        if only_check:
            prepare_process(config.trainer.device, Path(str(config.paths.monitor_dir)), local=True)
            check_with_verl(checks, config, ["engine", "optim", "checkpoint"])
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
    identity = continued_identity(config, sft_identity(config, model, demonstrations))
    if settings.warm_start.from_scratch:
        model = shutil.copytree(model, folder / "initial", dirs_exist_ok=True)
    in_epochs = rows // data.train_batch_size * trainer.total_epochs
    trainer.total_training_steps = min(in_epochs, trainer.total_training_steps or in_epochs)
    trainer.save_freq = trainer.save_freq or -1
    if OmegaConf.select(config, _PRECISION) == "auto":
        OmegaConf.update(config, _PRECISION, cpu_precision("auto"))
    config.model.path, data.train_files = as_literal(str(model)), as_literal(str(demonstrations))

    prepare_process(trainer.device, Path(config.paths.monitor_dir), local=True)
    ran_before = bool(checkpoints_in(folder))
    log = log_file(Path(config.paths.monitor_dir), trainer.experiment_name, "sft")
    logger.info("Training for %d steps. The log is %s", trainer.total_training_steps, log)
    with tempfile.TemporaryDirectory(prefix="contextpilot-") as scratch:
        arguments = (config, (Path(scratch) / "rendezvous").as_uri(), renderer.tokenizer, identity, log)
        if trainer.n_gpus_per_node == 1:
            _run_rank(0, *arguments)
        else:
            torch.multiprocessing.spawn(_run_rank, arguments, nprocs=trainer.n_gpus_per_node)
    step = (folder / LATEST).read_text().strip()
    with quiet_console(log):
        export_final(folder / f"global_step_{step}", folder / "final", ran_before=ran_before)
    logger.info("The warm-started model is in %s", folder / "final")


def continued_identity(config: DictConfig, identity: Identity) -> Identity:
    """Return the identity to go on with, or refuse: verl would resume from a checkpoint of any model or data."""
    folder = Path(config.trainer.default_local_dir)
    saved = checkpoints_in(folder) if config.trainer.resume_mode == "auto" else {}
    manifest = read_manifest(saved[max(saved)]) if saved else None
    if manifest is None:
        return identity
    changes = [change for change in differences(manifest["run"], identity) if not change.startswith(EPISODE_BATCHES)]
    if changes:
        raise UserError(
            f"{folder} holds a warm start that differs from this one in: {'; '.join(changes)}. "
            "Remove it, or set another SAVE_DIR."
        )
    # The loader resumes by its position, so the rows keep the order that they began in.
    return identity | {EPISODE_BATCHES: manifest["run"].get(EPISODE_BATCHES, False)}


def _run_rank(rank: int, config: DictConfig, rendezvous: str, tokenizer: Any, identity: Identity, log: Path) -> None:
    ranks = str(config.trainer.n_gpus_per_node)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=ranks, DIST_INIT_METHOD=rendezvous)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")  # verl's worker reads them; the file is what is used.
    with quiet_console(log, silent=rank > 0) as console:
        check_plugin_loaded(config.trainer.device)

        # verl reads the environment as it loads.
        from verl.utils.distributed import destroy_global_process_group, initialize_global_process_group

        from contextpilot.training.ranks.rank import prepare_rank
        from contextpilot.training.sft.trainer import WarmStartTrainer

        prepare_rank()
        if config.trainer.device != "cpu":
            # verl passes no rank, and torch reads one from the environment only for an env:// address.
            os.environ["DIST_INIT_METHOD"] = f"{rendezvous}?rank={rank}&world_size={ranks}"
            initialize_global_process_group()
        trainer = WarmStartTrainer(config, tokenizer, identity)
        if trainer.resume_global_step < trainer.total_training_steps:
            trainer.run(console)
        else:
            logger.info("%s already holds this warm start; remove it to train anew.", config.trainer.default_local_dir)
        destroy_global_process_group()
