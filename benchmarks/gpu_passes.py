"""A step's passes at a recipe's real size on one GPU, through verl's engine: on verl's own path, and in packs.

The model has Qwen3-8B's shape and random weights, with the LoRA recipe's adapters. It needs 80 GiB, and no vLLM.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from benchmarks.fsdp_memory import MODELS
from benchmarks.gpu_check import make_rows, measured
from benchmarks.speed.passes import Passes, Setup, load_verl, one_rank
from contextpilot.packing.prefixes import Order
from contextpilot.planning.plan import make_plan
from contextpilot.rollout.rows import Row
from contextpilot.settings.loading.compose import resolved
from contextpilot.training.config import compose_train

_LONGEST_ROW = 28048
# With no learning rate, both paths see the same weights.
_OVERRIDES = ("recipe=qwen3-8b-lora", "actor_rollout_ref.actor.optim.lr=0")


def save_model(name: str, folder: Path, device: str) -> int:
    """Write a model with random weights, and return the size of its vocabulary."""
    config = AutoConfig.for_model(**MODELS[name])
    torch.manual_seed(0)
    with torch.device(device):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    # verl loads a tokenizer, though the rows are token ids.
    words = Tokenizer(models.WordLevel({"end": 0}, unk_token="end"))
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end", pad_token="end").save_pretrained(folder)
    return config.vocab_size


def random_rows(count: int, longest: int, vocabulary: int, seed: int) -> list[Row]:
    rows = []
    for row in make_rows(count, longest, vocabulary, seed):
        token_ids, trained = row.token_ids.tolist(), len(row.trained)
        rows.append(Row(token_ids[:-trained], token_ids[-trained:], [1] * trained, [0.0] * trained, turns=1))
    return rows


def measure_path(passes: Passes, warm_up: list[Row], rows: list[Row]) -> tuple[dict[str, float], torch.Tensor]:
    """Return the figures of one path, and its old log-probs."""
    device = passes.setup.device
    results: list[Any] = []
    first_seconds, _ = measured(lambda: passes.all_three(warm_up), device)
    seconds, peak = measured(lambda: results.extend(passes.all_three(rows)), device)
    logprobs, update = results
    figures = {"warm_up_seconds": first_seconds, "seconds": seconds, "peak_gib": peak / 2**30}
    return figures | {"gradient_norm": float(update["metrics"]["grad_norm"])}, logprobs.values().float().cpu()


def planned_gib(model: Path, setup: Setup) -> float:
    overrides = [f"actor_rollout_ref.model.path={model}", *replace(setup, device="cuda").overrides(), *_OVERRIDES]
    return make_plan(resolved(compose_train(overrides)), gpu_gib=80).peak_gib


def compare_paths(model: str, row_count: int, longest: int, device: str) -> dict[str, Any]:
    load_verl(device)
    backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
    with tempfile.TemporaryDirectory() as name, one_rank(backend):
        vocabulary = save_model(model, Path(name), device)
        rows, warm_up = (random_rows(count, longest, vocabulary, seed) for seed, count in enumerate((row_count, 2)))
        passes = Passes(Path(name), Setup(packed=False, fused=True, update_tokens=longest, device=device), _OVERRIDES)
        report: dict[str, Any] = {}
        logprobs = {}
        for path in ("stock", "packed"):
            passes.setup = replace(passes.setup, packed=path == "packed")
            report[path], logprobs[path] = measure_path(passes, warm_up, rows)
            report[path]["planned_gib"] = planned_gib(Path(name), passes.setup)
            print(path, json.dumps(report[path]), flush=True)
    order = Order.of([torch.tensor(row.prompt + row.response) for row in rows])
    differences = (logprobs["packed"] - logprobs["stock"]).abs()
    return report | {
        "row_tokens": sum(order.lengths),
        "distinct_tokens": order.distinct_tokens(),
        "speedup": report["stock"]["seconds"] / report["packed"]["seconds"],
        "logprob_difference": {"mean": float(differences.mean()), "max": float(differences.max())},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="Qwen3-8B")
    parser.add_argument("--rows", type=int, default=16)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU, and torch sees none")
    print(json.dumps(compare_paths(arguments.model, arguments.rows, _LONGEST_ROW, "cuda"), indent=2))


if __name__ == "__main__":
    main()
