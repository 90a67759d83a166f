"""A model's sizes, read from its config.json without transformers, which takes seconds to import."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from contextpilot.errors import Problems, UserError, first_line
from contextpilot.files import expand_home, read_text

# Dense decoders with RMS norms and a gated MLP: the layer whose tensors `memory.py` counts.
MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")

ModuleNames = str | Sequence[str] | None


class ModelShape(BaseModel):
    """The fields of config.json that decide a run's cost."""

    model_config = ConfigDict(frozen=True, strict=True)

    model_type: str
    num_hidden_layers: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    vocab_size: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    tie_word_embeddings: bool = False

    @property
    def head_size(self) -> int:
        return self.head_dim or (128 if self.model_type == "qwen3" else self.hidden_size // self.num_attention_heads)

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def query_size(self) -> int:
        return self.num_attention_heads * self.head_size

    @property
    def key_size(self) -> int:
        return self.kv_heads * self.head_size

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        """The input and output size of each linear module in a layer."""
        hidden, mlp = self.hidden_size, self.intermediate_size
        return {
            "self_attn.q_proj": (hidden, self.query_size),
            "self_attn.k_proj": (hidden, self.key_size),
            "self_attn.v_proj": (hidden, self.key_size),
            "self_attn.o_proj": (self.query_size, hidden),
            "mlp.gate_proj": (hidden, mlp),
            "mlp.up_proj": (hidden, mlp),
            "mlp.down_proj": (mlp, hidden),
        }

    @property
    def layer_parameters(self) -> int:
        """One layer's weight matrices. Norms and biases are left out: they are under 0.1% of a model."""
        return sum(inputs * outputs for inputs, outputs in self.projections.values())

    @property
    def embedding_parameters(self) -> int:
        return self.vocab_size * self.hidden_size

    @property
    def parameters(self) -> int:
        embeddings = 1 if self.tie_word_embeddings else 2
        return self.num_hidden_layers * self.layer_parameters + embeddings * self.embedding_parameters

    def adapter_parameters(self, rank: int, targets: ModuleNames, excluded: ModuleNames) -> int:
        """The size of LoRA adapters on the layers' modules that peft would choose."""
        total = 0
        for layer in range(self.num_hidden_layers):
            for projection, sizes in self.projections.items():
                module = f"model.layers.{layer}.{projection}"
                if _matches(module, targets) and not _matches(module, excluded):
                    total += rank * sum(sizes)
        return total


def _matches(module: str, names: ModuleNames) -> bool:
    """peft's rule: a string is a regular expression, and a list holds the ends of names."""
    if not isinstance(names, str):
        return any(f".{module}".endswith(f".{name}") for name in names or ())
    try:
        return names == "all-linear" or re.fullmatch(names, module) is not None
    except re.error as error:
        raise UserError(f"LoRA's modules {names!r} are neither a list nor a regular expression: {error}.") from error


def read_shape(model: str, overrides: Mapping[str, Any]) -> ModelShape:
    """Read the config.json of a model folder or Hub id. `overrides` is verl's `override_config`."""
    file = _config_file(model)
    try:
        fields = json.loads(read_text(file, "the model's config"))
    except json.JSONDecodeError as error:
        raise UserError(f"{file} is not valid JSON: {error}.") from error
    if not isinstance(fields, dict) or "model_type" not in fields:
        raise UserError(f"{file} is no model's config: it has no model_type.")
    if fields["model_type"] not in MODEL_TYPES:
        raise UserError(
            f"{file} has the model type {fields['model_type']!r}. "
            f"Memory can be planned only for the dense models {', '.join(MODEL_TYPES)}."
        )
    if fields.get("quantization_config"):
        raise UserError(f"{file} describes a quantized model, whose memory cannot be planned.")
    try:
        return ModelShape.model_validate(fields | dict(overrides))
    except ValidationError as error:
        raise Problems([f"{file}: {found['loc'][0]}: {found['msg']}." for found in error.errors()]) from error


def _config_file(model: str) -> Path:
    path = expand_home(model)
    if path.is_file() and path.suffix == ".json":
        return path
    if (path / "config.json").is_file():
        return path / "config.json"
    missing = f"There is no config.json in {model}. Set MODEL_PATH to a model's folder, or to its Hugging Face id."
    is_hub_id = len(path.parts) == 2 and not model.startswith(("/", ".", "~")) and not path.parent.exists()
    if not is_hub_id:
        raise UserError(missing)
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, "config.json"))
    except (OSError, ValueError) as error:
        raise UserError(f"{missing} Downloading it failed: {first_line(error)}") from error
