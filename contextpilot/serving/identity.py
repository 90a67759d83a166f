"""What makes the policies of two runs the same. Addresses, engines and topologies do not."""

import hashlib
from pathlib import Path
from typing import Any

from contextpilot.serving.deployment import full_name
from contextpilot.serving.tokenizer import model_name, tokenizer_name, uses_chat
from contextpilot.settings import Settings
from contextpilot.settings.identity import weights_digest

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tokenizer_config.json", "chat_template.jinja")


def policy_identity(settings: Settings) -> dict[str, Any]:
    """Local files stand here by their content, since nodes may mount them in different places."""
    policy, model, tokenizer = settings.policy, model_name(settings), full_name(tokenizer_name(settings))
    return {
        "model": model if policy.base_url else weights_digest(model) or model,
        "api": "chat" if uses_chat(settings) else "tokens",
        "tokenizer": _tokenizer_digest(tokenizer) or tokenizer,
        "options": policy.options,
        "send_reasoning": policy.send_reasoning if uses_chat(settings) else None,
    }


def _tokenizer_digest(name: str) -> str | None:
    """None for a Hub id."""
    path = Path(name)
    files = [path] if path.is_file() else [path / file for file in _TOKENIZER_FILES if (path / file).is_file()]
    return f"sha256:{hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()}" if files else None
