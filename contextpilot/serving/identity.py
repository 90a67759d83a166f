"""What makes the policies of two runs the same. Addresses, engines and topologies do not."""

import hashlib
from pathlib import Path
from typing import Any

from contextpilot.errors import UserError
from contextpilot.serving.plan import full_name
from contextpilot.serving.tokenizer import model_name, tokenizer_name, uses_chat
from contextpilot.settings import Settings

_SAMPLES, _SAMPLE_BYTES = 64, 4096


def policy_identity(settings: Settings) -> dict[str, Any]:
    policy, model = settings.policy, model_name(settings)
    return {
        "model": model,
        "weights": None if policy.base_url else weights_digest(model),
        "api": "chat" if uses_chat(settings) else "tokens",
        "tokenizer": full_name(tokenizer_name(settings)),
        "options": policy.options,
        "send_reasoning": policy.send_reasoning if uses_chat(settings) else None,
    }


def weights_digest(model: str) -> str | None:
    """Tells a folder from the same folder after more training, by samples spread over each file. None for a Hub id."""
    folder = Path(model)
    if not folder.is_dir():
        return None
    digest = hashlib.blake2b(digest_size=8)
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        try:
            size = path.stat().st_size
            with path.open("rb") as file:
                for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                    file.seek(offset)
                    digest.update(file.read(_SAMPLE_BYTES))
        except OSError as error:
            raise UserError(f"Cannot read the weights {path}: {error.strerror}.") from error
    return digest.hexdigest()
