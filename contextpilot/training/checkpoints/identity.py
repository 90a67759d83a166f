"""What makes a run the same run. A checkpoint records it, so that another run cannot continue from it by accident."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from contextpilot.settings.identity import EPISODE_KEYS, digest, settings_identity, weights_digest
from contextpilot.settings.loading.compose import read_settings
from contextpilot.training.inputs import load_tasks

_VERL_KEYS = ("data.train_batch_size", "data.shuffle", "data.seed", "actor_rollout_ref.actor.optim.lr")
_OUR_KEYS: dict[str, Any] = {
    **EPISODE_KEYS,
    "rollout": True,
    "training": {"optimizer_steps"},
    "judge": {"model", "prompt_file"},
}


def run_identity(config: DictConfig) -> dict[str, Any]:
    """Files stand here by their content, so they may move."""
    data, settings = config.data, read_settings(config)
    tasks = load_tasks(data.train_files, data.document_dir, data.train_max_samples)
    identity: dict[str, Any] = {
        "the starting model (MODEL_PATH)": weights_digest(Path(config.actor_rollout_ref.model.path)),
        "the training tasks (TRAIN_FILE)": digest([(t.id, t.question, t.answer, t.document.digest) for t in tasks]),
        "contextpilot.grader": settings.grader,
        **settings_identity(settings, _OUR_KEYS),
    }
    del identity["contextpilot.rollout.concurrent_branches"]
    return identity | {key: OmegaConf.select(config, key) for key in _VERL_KEYS}
