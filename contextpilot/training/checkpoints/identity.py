"""The identity of an RL run, from its config."""

from omegaconf import DictConfig

from contextpilot.identity import Identity, resumed_identity, resumed_settings, rl_identity
from contextpilot.settings.loading.compose import read_settings
from contextpilot.tasks.task import Task
from contextpilot.training.inputs import load_tasks


def run_identity(config: DictConfig) -> Identity:
    return rl_identity(config, read_settings(config), training_tasks(config))


def training_tasks(config: DictConfig) -> list[Task]:
    data = config.data
    return load_tasks(data.train_files, data.document_dir, data.train_max_samples, data.get("columns"))


def continue_run(config: DictConfig, saved: Identity) -> Identity:
    """Change `config` to go on as the `saved` run began, and return the identity to compare with it and to store."""
    settings = resumed_settings(saved, read_settings(config))
    config.contextpilot.documents.word_fallback = settings.documents.word_fallback
    return resumed_identity(saved, run_identity(config))
