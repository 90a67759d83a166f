"""The model whose training is timed: Qwen3-8B's layers, narrowed by the factor that shortens the workload's rows.

That keeps attention's share of a layer's cost, which packing saves less of. Its weights are random.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from benchmarks.speed.workload import Workload, prepare, trees
from contextpilot.rollout.rows import build_rows
from contextpilot.rollout.tree import Tree

SCALE, LAYERS, VOCABULARY = 1 / 16, 3, 3072


def make_model(scale: float, layers: int, vocabulary: int, attention: str = "sdpa") -> Any:
    width = round(4096 * scale)
    head = min(128, width // 4)
    config = Qwen3Config(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // head,
        num_key_value_heads=width // head // 4,
        head_dim=head,
        max_position_embeddings=40960,
    )
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def describe(config: Any, row_lengths: Sequence[int]) -> dict[str, float]:
    """Shares are of the multiplications in a forward pass over these rows."""
    width, layers = config.hidden_size, config.num_hidden_layers
    keys = config.num_key_value_heads * config.head_dim
    linear = layers * width * (2 * width + 2 * keys + 3 * config.intermediate_size)
    attention = layers * width * sum(length**2 for length in row_lengths) / sum(row_lengths)
    output = width * config.vocab_size
    names = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
    return {name: getattr(config, name) for name in (*names, "vocab_size")} | {
        "output_layer_share": round(output / (linear + attention + output), 3),
        "attention_share": round(attention / (linear + attention + output), 3),
    }


def scaled_workload(folder: Path, queries: int) -> tuple[Workload, dict[str, float], list[Tree]]:
    """The workload of the update and step ratios, with the model saved beside its tokenizer; the shape; the trees."""
    workload = prepare(folder, SCALE, VOCABULARY, queries)
    found, model = trees(workload), make_model(SCALE, LAYERS, VOCABULARY)
    model.save_pretrained(workload.tokenizer)
    lengths = [len(row.prompt) + len(row.response) for tree in found for row in build_rows(tree)]
    return workload, describe(model.config, lengths), found
