"""A checked run, from its first process to its exported model."""

import logging
from pathlib import Path

from omegaconf import DictConfig

from contextpilot.rendering.renderer import Renderer
from contextpilot.report.metadata import write_metadata
from contextpilot.settings.loading.compose import read_settings
from contextpilot.training.checkpoints.export import export_model
from contextpilot.training.checkpoints.resume import check_resumable
from contextpilot.training.checkpoints.store import hold
from contextpilot.training.cluster.process import owning_run
from contextpilot.training.fit import fit

logger = logging.getLogger(__name__)


def launch(config: DictConfig, renderer: Renderer, *, local: bool, judge: bool) -> None:
    folder = Path(config.trainer.default_local_dir)
    with hold(folder), owning_run() as signals:
        if resume := check_resumable(config):
            resume.announce()
            config.actor_rollout_ref.actor.checkpoint.load_contents = resume.contents
        write_metadata(
            Path(config.paths.monitor_dir),
            str(config.trainer.experiment_name),
            read_settings(config),
            renderer.tokenizer.backend_tokenizer,
            config.trainer.validation_data_dir,
        )
        logger.info("Starting Ray and verl" if local else "Joining the Ray cluster")
        trainer = fit(config, resume, renderer.tokenizer, signals, local=local, judge=judge)
        if not config.trainer.val_only and trainer.last_checkpoint:
            export_model(trainer.last_checkpoint, folder / "final")
            logger.info("The trained model is in %s", folder / "final")
    for line in trainer.monitor.first_and_last_validation():
        logger.info(line)
