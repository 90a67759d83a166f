"""Checks a GPU machine, and prints the settings to use on it. sh/check_gpu.sh runs it.

Its first part imports only torch and transformers, so that it runs from a bare checkout.
"""

import argparse
import importlib.util
import os
import random
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers

from contextpilot.packing import attention
from contextpilot.packing.pack import Pack
from contextpilot.packing.prefixes import Order, TokenRow, cut_packs
from contextpilot.packing.scorer import score

TRAIN_ON_VLLM = Path(__file__).resolve().parents[1] / "sh" / "_train_small_on_vllm.sh"
# In bf16 a missed sync shows only if a step moves the log-probs by more than rounding does.
_LARGE_STEPS = "actor_rollout_ref.actor.optim.lr=1e-3"
FP32_TOLERANCE = 1e-3
BF16_ERROR_RATIO = 2  # Rounding differs from kernel to kernel, so packs may be this much further from fp32 than rows.
_ATTENTION_CALLS = 12

Scorer = Callable[[Sequence[TokenRow]], Iterator[torch.Tensor]]


@dataclass(frozen=True)
class Size:
    width: int
    layers: int
    vocabulary: int
    row_tokens: int
    """The longest timed row, and the budget of a pack."""
    compared_tokens: int
    """The longest row in fp32, where a GPU's attention is quadratic in memory."""
    rows: int


# On a GPU: four of Qwen3-8B's layers, and the recipes' rows.
SIZES = {"cuda": Size(4096, 4, 32768, 28048, 3000, 32), "cpu": Size(64, 2, 256, 300, 200, 6)}


def make_model(size: Size, device: str) -> Any:
    head = min(128, size.width // 4)
    config = transformers.Qwen3Config(
        vocab_size=size.vocabulary,
        hidden_size=size.width,
        intermediate_size=3 * size.width,
        num_hidden_layers=size.layers,
        num_attention_heads=size.width // head,
        num_key_value_heads=size.width // head // 4,
        head_dim=head,
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention.NAME)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    return model.train()


def in_bf16(model: Any) -> Any:
    """Round the weights alone, as FSDP does. Rounded rotary frequencies would drown every other error."""
    for weight in model.parameters():
        weight.data = weight.data.bfloat16()
    return model


def make_rows(count: int, longest: int, vocabulary: int, seed: int = 0) -> list[TokenRow]:
    """Random rows in the order of their packs. Each forks from an earlier one, and its last 3% are trained."""
    chance = random.Random(seed)
    sequences = [chance.choices(range(vocabulary), k=longest)]
    for _ in range(count - 1):
        length = chance.randint(longest // 8, longest * 5 // 8)
        prefix = chance.choice(sequences)[: round(length * chance.uniform(0.3, 0.9))]
        sequences.append(prefix + chance.choices(range(vocabulary), k=length - len(prefix)))
    rows = [TokenRow.of(torch.tensor(tokens), torch.ones(len(tokens) // 33 + 1)) for tokens in sequences]
    return [rows[index] for index in Order.of([row.inputs for row in rows]).rows]


def row_by_row(model: Any, rows: Sequence[TokenRow]) -> Iterator[torch.Tensor]:
    """Each row's log-probs, with logits only from its first trained token on."""
    for row in rows:
        token_ids, trained = row.token_ids.to(model.device), row.trained.to(model.device)
        first = int(row.trained[0]) - 1
        logits = model(token_ids[None], use_cache=False, logits_to_keep=len(token_ids) - first).logits[0]
        yield logits.float().log_softmax(-1)[trained - 1 - first, token_ids[trained]]


def in_packs(model: Any, budget: int, rows: Sequence[TokenRow]) -> Iterator[torch.Tensor]:
    order = Order.of([row.inputs for row in rows])
    for indices in cut_packs(order, budget):
        pack = Pack.of([rows[order.rows[index]] for index in indices])
        yield score(model, pack, temperature=1.0, logit_tokens=512).logprobs


def logprobs_and_gradient(model: Any, scorer: Scorer, rows: Sequence[TokenRow]) -> tuple[torch.Tensor, torch.Tensor]:
    """The trained tokens' log-probs and the gradient of their mean, both on the CPU."""
    model.zero_grad()
    found = []
    for logprobs in scorer(rows):
        (logprobs.sum() / sum(len(row.trained) for row in rows)).backward()
        found.append(logprobs.detach().cpu())
    return torch.cat(found), torch.cat([weight.grad.flatten().cpu() for weight in model.parameters()])


def three_passes(model: Any, scorer: Scorer, rows: Sequence[TokenRow]) -> tuple[float, int]:
    """The seconds and peak GPU bytes of a step's passes: old log-probs, reference and update."""

    def work() -> None:
        with torch.no_grad():
            for _ in range(2):
                list(scorer(rows))
        for logprobs in scorer(rows):
            logprobs.sum().backward()

    model.zero_grad()
    return measured(work, model.device.type)


def measured(work: Callable[[], object], device: str) -> tuple[float, int]:
    """Seconds, and the GPU's peak bytes: 0 on a CPU."""
    if device == "cuda":
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    work()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start, torch.cuda.max_memory_allocated() if device == "cuda" else 0


def _report(label: str, time_taken: str, peak: int) -> None:
    memory = f"{peak / 2**30:.2f} GiB" if peak else "not measured on a CPU"
    print(f"  {label:30}{time_taken:>11}, peak memory {memory}")


def _differences(found: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> tuple[float, float]:
    """The largest difference in a log-prob, and the gradient's difference as a share of its norm."""
    return float((found[0] - expected[0]).abs().max()), float((found[1] - expected[1]).norm() / expected[1].norm())


def check_agreement(size: Size, device: str) -> bool:
    """Whether packs give the log-probs and gradients of rows scored one by one, in fp32 and in bf16."""
    model, rows = make_model(size, device), make_rows(8, size.compared_tokens, size.vocabulary)
    by_row, packed = partial(row_by_row, model), partial(in_packs, model, 2 * size.compared_tokens)
    expected = logprobs_and_gradient(model, by_row, rows)
    in_fp32 = _differences(logprobs_and_gradient(model, packed, rows), expected)
    in_bf16(model)
    of_rows = _differences(logprobs_and_gradient(model, by_row, rows), expected)
    of_packs = _differences(logprobs_and_gradient(model, packed, rows), expected)

    print("Differences from rows scored one by one in fp32:")
    for label, found in {"packed, fp32": in_fp32, "row by row, bf16": of_rows, "packed, bf16": of_packs}.items():
        print(f"  {label:30}log-probs {found[0]:.1e}, gradient {found[1]:.1e} of its norm")
    limits = (FP32_TOLERANCE, FP32_TOLERANCE, *(BF16_ERROR_RATIO * difference for difference in of_rows))
    agree = all(difference <= limit for difference, limit in zip((*in_fp32, *of_packs), limits, strict=True))
    print(f"  Packed and row-by-row scoring {'agree' if agree else 'DISAGREE'}.")
    return agree


def time_scoring(size: Size, device: str) -> float:
    """How many times faster packs are."""
    model = in_bf16(make_model(size, device))
    rows = make_rows(size.rows, size.row_tokens, size.vocabulary)
    order = Order.of([row.inputs for row in rows])
    print(f"A step's three passes in bf16, on {sum(order.lengths):,} tokens, {order.distinct_tokens():,} distinct:")
    scorers = {"row by row": partial(row_by_row, model), "packed": partial(in_packs, model, size.row_tokens)}
    seconds = {}
    for label, scorer in scorers.items():
        three_passes(model, scorer, rows)  # Builds the kernels.
        seconds[label], peak = three_passes(model, scorer, rows)
        _report(label, f"{seconds[label]:.2f} s", peak)
    return seconds["row by row"] / seconds["packed"]


def time_attention(size: Size, device: str) -> None:
    """Shows what a new row length costs this machine's attention kernel, with and without our padding."""
    layer = make_model(size, "meta").model.layers[0].self_attn
    heads = (layer.config.num_attention_heads, layer.config.num_key_value_heads, layer.config.num_key_value_heads)
    multiple = attention.ROW_MULTIPLE["cuda"]
    length = max(1, size.row_tokens // 3 // multiple) * multiple
    changing = [length - 1 - 7 * call for call in range(_ATTENTION_CALLS)]

    def attend(lengths: Sequence[int]) -> None:
        for tokens in lengths:
            shapes = [(1, count, tokens, layer.head_dim) for count in heads]
            row = tuple(torch.randn(shape, dtype=torch.bfloat16, device=device, requires_grad=True) for shape in shapes)
            attention.attend_row(layer, row, 0.0, layer.scaling).sum().backward()

    print(f"Attention's forward and backward pass, for each row of about {length:,} tokens:")
    for label, lengths, padding in (
        ("one length", [length] * _ATTENTION_CALLS, 1),
        ("changing lengths", changing, 1),
        ("changing, padded as in a run", changing, multiple),
    ):
        with mock.patch.dict(attention.ROW_MULTIPLE, {device: padding}):
            attend([length, length - 2])
            seconds, peak = measured(partial(attend, lengths), device)
        _report(label, f"{1000 * seconds / _ATTENTION_CALLS:.1f} ms", peak)


def train_on_vllm(device: str, overrides: Sequence[str]) -> bool | None:
    """Whether a small model trains through vLLM on one GPU; None if that cannot be tried here."""
    if device != "cuda":
        print("Skipped: there is no GPU. sh/check_vllm.sh does this on a CPU.")
        return None
    if importlib.util.find_spec("vllm") is None:
        print("Skipped: vLLM is not installed. Run this again in the conda environment of agent_rl_env.yml.")
        return None
    torch.cuda.empty_cache()
    command = ["bash", str(TRAIN_ON_VLLM), "trainer.n_gpus_per_node=1", "trainer.nnodes=1", _LARGE_STEPS, *overrides]
    from contextpilot.settings.loading.environment import TRAIN  # The first part must run with no install.

    # The shell may be set up for a real run, whose model is too large for this and whose folders must stay as they are.
    of_a_real_run = {*TRAIN, "RAY_ADDRESS", "PREFLIGHT_ONLY"}
    environment = {name: value for name, value in os.environ.items() if name not in of_a_real_run}
    return subprocess.run(command, env=environment, check=False).returncode == 0


def print_settings(device: str, *, packed: bool, reason: str) -> None:
    print("\nSettings to use:")
    if device == "cuda":
        gib = torch.cuda.get_device_properties(0).total_memory / 2**30
        print(f"  GPUS_PER_NODE={torch.cuda.device_count()}    # contextpilot plan --gpu-gib {gib:.1f} says what fits")
    else:
        print("  device=cpu    # no GPU was checked")
    print(f"  contextpilot.scoring.packed={str(packed).lower()}    # {reason}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="sh/check_gpu.sh", description="Checks a GPU machine, with no download.")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="Hydra overrides for the steps through vLLM")
    overrides = parser.parse_args(argv).overrides
    device = "cuda" if torch.cuda.is_available() else "cpu"
    size, failed = SIZES[device], []

    def attempt(name: str, check: Callable[[Size, str], Any]) -> Any:
        """One check's failure, such as a kernel that does not compile, must not hide the others' results."""
        try:
            return check(size, device)
        except Exception:  # noqa: BLE001 - printed, and the exit status says so
            traceback.print_exc()
            failed.append(name)
            return None

    name = torch.cuda.get_device_name() if device == "cuda" else "the CPU at a small size, since torch sees no GPU"
    print(f"Part 1: torch {torch.__version__} and transformers {transformers.__version__} on {name}.")
    print(f"Random weights, {size.layers} layers of width {size.width}.")
    attempt("attention", time_attention)
    agree = attempt("comparing packs with rows", check_agreement)
    speedup = attempt("timing packs and rows", time_scoring)
    if agree is False:
        failed.append("the agreement of packs and rows")

    print("\nPart 2: three training steps of a small model through vLLM.")
    print("The steps are large, so that a missed weight sync shows. They may well make the model worse.", flush=True)
    packed = bool(agree and speedup and speedup > 1)
    trained = train_on_vllm(device, [f"contextpilot.scoring.packed={str(packed).lower()}", *overrides])
    if trained is False:
        failed.append("training through vLLM")

    if failed:
        print(f"\nFAILED, for the reasons above: {'; '.join(failed)}.")
    else:
        print("\nBoth parts passed." if trained else "\nPart 1 passed, and part 2 was skipped.")
    if device == "cpu":
        print("No GPU was found, so none was checked: these results say nothing about one.")
    if agree and speedup:
        print_settings(device, packed=packed, reason=f"packs agree, at {speedup:.2f} times the speed of rows")
    else:
        print_settings(device, packed=False, reason="packs failed their check")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
