"""The model whose training is timed: Qwen3-8B's 36 layers, narrow enough for two cores. Its weights are random."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Qwen3Config

LAYERS, VOCABULARY = 36, 1024
SCALE = 1 / 64
"""The workload's lengths on a CPU, as a share of the recipe's."""


def make_model(width: int = 64, heads: int = 1, head_size: int = 32, attention: str = "sdpa") -> Any:
    """By default attention has about the share of a layer's cost that it has at 8B. Packing saves less of it."""
    config = Qwen3Config(
        vocab_size=VOCABULARY,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=LAYERS,
        num_attention_heads=heads,
        num_key_value_heads=max(1, heads // 4),
        head_dim=head_size,
        max_position_embeddings=40960,
    )
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def describe(config: Any, row_lengths: Sequence[int]) -> dict[str, float]:
    """The model's shape. Shares are of the multiplications in a forward pass over these rows."""
    width, layers = config.hidden_size, config.num_hidden_layers
    queries, keys = config.num_attention_heads * config.head_dim, config.num_key_value_heads * config.head_dim
    linear = layers * width * (2 * queries + 2 * keys + 3 * config.intermediate_size)
    attention = layers * queries * sum(length**2 for length in row_lengths) / sum(row_lengths)
    output = width * config.vocab_size
    names = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
    return {name: getattr(config, name) for name in (*names, "vocab_size")} | {
        "output_layer_share": round(output / (linear + attention + output), 3),
        "attention_share": round(attention / (linear + attention + output), 3),
    }
