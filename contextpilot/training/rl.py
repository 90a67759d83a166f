"""`contextpilot train`, the whole run on one page: check, start, fit, export.

verl and Ray read the environment as they load, so whatever imports them is imported after `prepare_process`.
"""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import DictConfig
from rich.console import Console

from contextpilot.checklist import Checklist
from contextpilot.engine.precision import cpu_precision
from contextpilot.report.metadata import write_metadata
from contextpilot.settings.loading.compose import resolved
from contextpilot.settings.loading.environment import FLAG, read_variable
from contextpilot.settings.loading.secrets import redact
from contextpilot.stopping import StopSignals
from contextpilot.training.checkpoints.export import export_final
from contextpilot.training.checkpoints.resume import check_resumable
from contextpilot.training.checkpoints.store import checkpoints_in, hold
from contextpilot.training.cluster.process import owning_run, prepare_process
from contextpilot.training.console import quiet_console
from contextpilot.training.monitor import log_file
from contextpilot.training.preflight.folders import make_folders
from contextpilot.training.preflight.run import Checked, preflight, preflight_in_verl
from contextpilot.training.preflight.topology import runs_locally
from contextpilot.training.ranks.libraries import drop_released_libraries

if TYPE_CHECKING:
    from contextpilot.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(config: DictConfig) -> None:
    checked = _check(config)
    if checked is None:
        return
    save_dir, monitor_dir = Path(config.trainer.default_local_dir), Path(config.paths.monitor_dir)
    log = log_file(monitor_dir, config.trainer.experiment_name, "train")
    with hold(save_dir), owning_run() as signals, quiet_console(log) as console:
        ran_before = bool(checkpoints_in(save_dir))
        logger.info("%s. The log is %s", "Starting Ray" if runs_locally(config) else "Joining the Ray cluster", log)
        trainer = _fit(config, checked, signals, console)
        trainer.monitor.sum_up()
        if trainer.last_checkpoint and not config.trainer.val_only:
            export_final(trainer.last_checkpoint, save_dir / "final", ran_before=ran_before)
            logger.info("The trained model is in %s", save_dir / "final")
        logger.info("The metrics and trees are in %s; `contextpilot view` makes a report of that folder.", monitor_dir)


def _check(config: DictConfig) -> Checked | None:
    """Raise every problem that can be found without starting a process. Returns None under PREFLIGHT_ONLY."""
    checks, only_check = Checklist(), bool(read_variable("PREFLIGHT_ONLY", FLAG))
    drop_released_libraries(config.actor_rollout_ref.model)
    if config.contextpilot.serve.precision == "auto":
        config.contextpilot.serve.precision = cpu_precision("auto")
    checked = preflight(checks, config, only_check=only_check)
    if not only_check:
        checks.stop_on_problems()  # Before the wait for verl to load.
    monitor_dir, uses_vllm = Path(str(config.paths.monitor_dir)), config.actor_rollout_ref.rollout.name == "vllm"
    prepare_process(config.trainer.device, monitor_dir, local=runs_locally(config), vllm=uses_vllm)
    preflight_in_verl(checks, config, checked, only_check=only_check)
    if only_check:
        checks.report()
        return None
    checks.stop_on_problems()
    make_folders(config)
    return checked


def _fit(config: DictConfig, checked: Checked, signals: StopSignals, console: Console) -> "Trainer":
    """Start Ray, and run the trainer in this process, so that its progress, its errors and Ctrl-C need no relay."""
    from contextpilot.training.cluster.placement import check_nodes
    from contextpilot.training.cluster.session import ray_session, transfer_queue
    from contextpilot.training.trainer import Trainer

    resume = check_resumable(config)
    if resume:
        resume.announce()
        config.actor_rollout_ref.actor.checkpoint.load_contents = resume.contents
    tokenizer, names = checked.renderer.tokenizer, config.trainer
    monitor_dir, experiment = Path(config.paths.monitor_dir), str(names.experiment_name)
    write_metadata(monitor_dir, experiment, checked.settings, tokenizer.backend_tokenizer, names.validation_data_dir)

    config.transfer_queue.enable = True
    with ray_session(config, local=runs_locally(config)):
        signals.catch()  # Ray has taken SIGTERM for itself.
        if not runs_locally(config):
            check_nodes(config, checked.settings, checked.judge)
        # The trainer sends its settings to wandb, and Ray's are the ones that can hold a key.
        config.ray_kwargs = redact(resolved(config.ray_kwargs))
        trainer = Trainer(config, resume, tokenizer)
        with transfer_queue(config):
            trainer.run(console)
    return trainer
