"""What can be known and checked of a model without loading its weights, for serving and for training."""

import hashlib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveInt, ValidationError

from contextpilot.errors import UserError, first_problem
from contextpilot.rendering.loading import is_hub_id, locate_model, locate_tokenizer
from contextpilot.serving.deployment import Deployment
from contextpilot.settings import Limits, Settings

# Reading all of the weights takes minutes on a network disk.
_SAMPLES, _SAMPLE_BYTES = 64, 4096


class Shape(BaseModel):
    max_position_embeddings: PositiveInt | None = None
    num_attention_heads: PositiveInt | None = None
    num_key_value_heads: PositiveInt | None = None
    vocab_size: PositiveInt | None = None
    text_config: "Shape | None" = None


def read_shape(model: str) -> Shape:
    """Read the language model's sizes, without downloading its weights."""
    folder = locate_tokenizer(model) if "/" in model and is_hub_id(model) else locate_model(model)
    try:
        shape = Shape.model_validate_json((folder / "config.json").read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read the config.json of {model}: {error.strerror}.") from error
    except ValidationError as error:
        raise UserError(f"The config.json of {model} is damaged: {first_problem(error)}.") from error
    return shape.text_config or shape


def weights_digest(model: str | Path) -> str | None:
    """Hash samples spread over each weights file, which any further training changes. None for a Hub id."""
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


def served_window(settings: Settings, deployment: Deployment, shape: Shape) -> int:
    usable = settings.limits.context_tokens
    return deployment.window or min(usable, shape.max_position_embeddings or usable)


def check_vocabulary(model: str | Path, shape: Shape, tokenizer: Any) -> None:
    highest = max(tokenizer.get_vocab().values())
    if shape.vocab_size and highest >= shape.vocab_size:
        raise UserError(f"The tokenizer has ids up to {highest}, but {model} embeds only {shape.vocab_size} tokens.")


def check_heads(shape: Shape, gpus: int, variable: str) -> None:
    """Check that vLLM can split the heads among a replica's GPUs. It copies key-value heads that are too few."""
    heads = shape.num_attention_heads or gpus
    shared = shape.num_key_value_heads or heads
    if heads % gpus or max(shared, gpus) % min(shared, gpus):
        raise UserError(
            f"The model's {heads} attention heads and {shared} key-value heads cannot be shared out among "
            f"{gpus} GPUs ({variable})."
        )


def check_window(window: int, whose: str, limits: Limits) -> None:
    longest = limits.longest_row(train_on_cleanup=False)
    if window < longest:
        raise UserError(
            f"A prompt and its turn can reach {longest} tokens, but {whose} is {window}. Lower "
            "contextpilot.limits.context_tokens and the thresholds under it, or pick limits with agent=small or "
            "agent=tiny."
        )
