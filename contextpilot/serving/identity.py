"""What makes the policies of two runs the same. Addresses, engines and topologies do not."""

import hashlib
from pathlib import Path
from typing import Any

from contextpilot.errors import UserError
from contextpilot.serving.plan import full_name
from contextpilot.serving.tokenizer import model_name, tokenizer_name, uses_chat
from contextpilot.settings import Settings

_SAMPLES, _SAMPLE_BYTES = 64, 4096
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


def weights_digest(model: str) -> str | None:
    """Tells a folder from the same folder after more training, by samples spread over each file. None for a Hub id."""
    folder = Path(model)
    if not folder.is_dir():
        return None
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        try:
            size = path.stat().st_size
            with path.open("rb") as file:
                for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                    file.seek(offset)
                    digest.update(file.read(_SAMPLE_BYTES))
        except OSError as error:
            raise UserError(f"Cannot read the weights {path}: {error.strerror}.") from error
    return f"sha256:{digest.hexdigest()}"


def _tokenizer_digest(name: str) -> str | None:
    """None for a Hub id."""
    path = Path(name)
    files = [path] if path.is_file() else [path / file for file in _TOKENIZER_FILES if (path / file).is_file()]
    return f"sha256:{hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()}" if files else None
