"""The identity of an RL run, from its config."""

from omegaconf import DictConfig

from contextpilot.identity import Identity, rl_identity
from contextpilot.settings.loading.compose import read_settings
from contextpilot.training.inputs import load_tasks


def run_identity(config: DictConfig) -> Identity:
    tasks = load_tasks(config.data.train_files, config.data.document_dir, config.data.train_max_samples)
    return rl_identity(config, read_settings(config), tasks)
