"""The settings and weights that make a run the same run, in a form that its files record and a later run compares."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from contextpilot.errors import UserError
from contextpilot.files import read_text
from contextpilot.settings import Settings

# Addresses, patience and the sizes of caches are left out: they change no episode.
EPISODE_KEYS: Mapping[str, Any] = {
    "agent": True,
    "template": True,
    "limits": True,
    "sampling": True,
    "documents": {"chunk_tokens", "search_hits", "highlights", "highlight_chars"},
    "compression": {"backend", "model", "prompt_file"},
    "embeddings": {"model"},
}
# How runs behaved that were recorded before the setting existed.
_BEFORE = {"contextpilot.agent.memory_layout": "first", "contextpilot.grader (your own)": None}
# Reading all of the weights takes minutes on a network disk.
_SAMPLES, _SAMPLE_BYTES = 64, 4096


def settings_identity(settings: Settings, keys: Mapping[str, Any]) -> dict[str, Any]:
    """`keys` has a section's names, or True for all of them. Files stand here by their content, so they may move."""
    return {
        f"contextpilot.{section}.{name}": digest(read_text(value, name)) if name.endswith("file") and value else value
        for section, values in settings.model_dump(mode="json", include=dict(keys)).items()
        for name, value in values.items()
    }


def differences(saved: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A key that only one side has comes from another release, and is no difference unless its old value is known."""
    saved, now = (
        {**side, **{key: old for key, old in _BEFORE.items() if side.get(key) is None}} for side in (saved, now)
    )
    return [
        key if str(value).startswith("sha256:") else f"{key} (was {json.dumps(saved[key])}, is {json.dumps(value)})"
        for key, value in now.items()
        if saved.get(key, value) != value
    ]


def digest(value: Any) -> str:
    return f"sha256:{hashlib.sha256(json.dumps(value).encode()).hexdigest()}"


def weights_digest(model: str | Path) -> str | None:
    """Tells a folder from the same folder after more training, by samples spread over each file. None for a Hub id."""
    folder = Path(model)
    if not folder.is_dir():
        return None
    sampled = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        try:
            size = path.stat().st_size
            with path.open("rb") as file:
                for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                    file.seek(offset)
                    sampled.update(file.read(_SAMPLE_BYTES))
        except OSError as error:
            raise UserError(f"Cannot read the weights {path}: {error.strerror}.") from error
    return f"sha256:{sampled.hexdigest()}"
