"""`contextpilot sft`: demonstrations and solved trials as rows, then verl's SFT trainer, then an exported model."""

import logging
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from rich.console import Console

from contextpilot.checklist import Checklist
from contextpilot.errors import UserError
from contextpilot.identity import sft_identity
from contextpilot.settings.loading.compose import as_literal
from contextpilot.settings.loading.environment import FLAG, read_variable
from contextpilot.training import patches
from contextpilot.training.checkpoints.export import export_final
from contextpilot.training.checkpoints.store import LATEST, checkpoints_in, hold
from contextpilot.training.cluster.process import check_plugin_loaded, owning_run, prepare_process
from contextpilot.training.console import StepProgress, quiet_console
from contextpilot.training.monitor import log_file
from contextpilot.training.ranks.libraries import drop_released_libraries
from contextpilot.training.sft.checkpoints import check_same_run, save_checkpoints_whole
from contextpilot.training.sft.preflight import WarmStart, sft_preflight, sft_preflight_in_verl
from contextpilot.training.sft.trials import lessons
from contextpilot.warmstart.demonstrations import write_demonstrations

logger = logging.getLogger(__name__)


def sft(config: DictConfig) -> None:
    checks, only_check = Checklist(), bool(read_variable("PREFLIGHT_ONLY", FLAG))
    drop_released_libraries(config.model)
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
    identity = sft_identity(config, model, demonstrations)
    check_same_run(config, identity)
    if settings.warm_start.from_scratch:
        model = shutil.copytree(model, folder / "initial", dirs_exist_ok=True)
    in_epochs = rows // data.train_batch_size * trainer.total_epochs
    trainer.total_training_steps = min(in_epochs, trainer.total_training_steps or in_epochs)
    trainer.save_freq = trainer.save_freq or -1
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


def _run_rank(
    rank: int, config: DictConfig, rendezvous: str, tokenizer: Any, identity: dict[str, Any], log: Path
) -> None:
    ranks = str(config.trainer.n_gpus_per_node)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=ranks, DIST_INIT_METHOD=rendezvous)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")  # verl's worker reads them; the file is what is used.
    with quiet_console(log) as console:
        check_plugin_loaded(config.trainer.device)

        # verl reads the environment as it loads.
        from verl.trainer.sft_trainer import SFTTrainer
        from verl.utils.distributed import destroy_global_process_group, initialize_global_process_group

        from contextpilot.training.ranks.rank import prepare_rank

        prepare_rank()
        if config.trainer.device != "cpu":
            # verl passes no rank, and torch reads one from the environment only for an env:// address.
            os.environ["DIST_INIT_METHOD"] = f"{rendezvous}?rank={rank}&world_size={ranks}"
            initialize_global_process_group()
        trainer = SFTTrainer(config)
        if trainer.resume_global_step < trainer.total_training_steps:
            save_checkpoints_whole(trainer, tokenizer, identity)
            _fit(trainer, console if rank == 0 else None)
        elif rank == 0:
            logger.info("%s already holds this warm start; remove it to train anew.", config.trainer.default_local_dir)
        destroy_global_process_group()


def _fit(trainer: Any, console: Console | None) -> None:
    """Run verl's loop, and show its progress on `console` if there is one."""
    patches.resume_sft_at_start_of_epoch(trainer)
    if console is None:
        trainer.fit()
        return
    with StepProgress(console, trainer.total_training_steps, trainer.resume_global_step) as progress:
        patches.report_sft_steps(trainer, lambda metrics: progress.advance(f"loss {metrics['loss']:.3f}"))
        trainer.fit()
