"""The settings that make a run the same run, in a form that its files can record and a later run can compare."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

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


def settings_identity(settings: Settings, keys: Mapping[str, Any]) -> dict[str, Any]:
    """`keys` has a section's names, or True for all of them. Files stand here by their content, so they may move."""
    return {
        f"contextpilot.{section}.{name}": digest(read_text(value, name)) if name.endswith("file") and value else value
        for section, values in settings.model_dump(mode="json", include=dict(keys)).items()
        for name, value in values.items()
    }


def differences(saved: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A key that only one side has comes from another release, and is no difference."""
    return [
        key if str(value).startswith("sha256:") else f"{key} (was {json.dumps(saved[key])}, is {json.dumps(value)})"
        for key, value in now.items()
        if saved.get(key, value) != value
    ]


def digest(value: Any) -> str:
    return f"sha256:{hashlib.sha256(json.dumps(value).encode()).hexdigest()}"
