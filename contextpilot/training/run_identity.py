"""What makes a run the same run. A checkpoint records it, so that another run cannot continue from it by accident."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from contextpilot.config.compose import read_settings
from contextpilot.files import read_text
from contextpilot.training.inputs import load_tasks

_VERL_KEYS = ("data.train_batch_size", "data.shuffle", "data.seed", "actor_rollout_ref.actor.optim.lr")
# Addresses, patience and the sizes of caches are left out: they change no episode and no update.
_OUR_KEYS: dict[str, Any] = {
    "agent": True,
    "template": True,
    "limits": True,
    "sampling": True,
    "documents": {"chunk_tokens", "search_hits", "highlights", "highlight_chars"},
    "rollout": True,
    "training": {"optimizer_steps"},
    "judge": {"model", "prompt_file"},
    "compression": {"backend", "model"},
    "embeddings": {"model"},
}
_SAMPLES, _SAMPLE_BYTES = 64, 4096


def run_identity(config: DictConfig) -> dict[str, Any]:
    """Files stand here by their content, so they may move."""
    data, settings = config.data, read_settings(config)
    tasks = load_tasks(data.train_files, data.document_dir, data.train_max_samples)
    identity: dict[str, Any] = {
        "the starting model (MODEL_PATH)": _model_digest(Path(config.actor_rollout_ref.model.path)),
        "the training tasks (TRAIN_FILE)": _digest([(t.id, t.question, t.answer, t.document.digest) for t in tasks]),
        "contextpilot.grader": settings.grader,
    }
    for section, values in settings.model_dump(mode="json", include=_OUR_KEYS).items():
        for name, value in values.items():
            is_file = name.endswith("file") and value
            identity[f"contextpilot.{section}.{name}"] = _digest(read_text(value, name)) if is_file else value
    del identity["contextpilot.rollout.concurrent_branches"]
    return identity | {key: OmegaConf.select(config, key) for key in _VERL_KEYS}


def differences(saved: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A key that only one side has comes from another release, and is no difference."""
    return [
        key if str(value).startswith("sha256:") else f"{key} (was {json.dumps(saved[key])}, is {json.dumps(value)})"
        for key, value in now.items()
        if saved.get(key, value) != value
    ]


def _digest(value: Any) -> str:
    return f"sha256:{hashlib.sha256(json.dumps(value).encode()).hexdigest()}"


def _model_digest(model: Path) -> str:
    """Samples spread over the weights, since reading them all takes minutes on a network disk."""
    digest = hashlib.sha256()
    for path in sorted(model.glob("*.safetensors")) or sorted(model.glob("pytorch_model*.bin")):
        size = path.stat().st_size
        with path.open("rb") as file:
            for sample in range(_SAMPLES):
                file.seek(size * sample // _SAMPLES)
                digest.update(file.read(_SAMPLE_BYTES))
    return f"sha256:{digest.hexdigest()}"
