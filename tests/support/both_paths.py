"""`python -m tests.support.both_paths FOLDER RANKS`: the same rows through verl's engine, packed and not."""

import os
import sys
from pathlib import Path

import torch

from benchmarks.speed.passes import Passes, Setup, as_batch, load_verl
from contextpilot.rollout.rows import Row
from tests.packing.forests import model_of, random_rows
from tests.support.tokenizers import tokenizer_with

AS_ON_GPUS = [
    "actor_rollout_ref.model.enable_gradient_checkpointing=true",
    "actor_rollout_ref.actor.fsdp_config.reshard_after_forward=true",
    "actor_rollout_ref.actor.optim.clip_grad=1e9",
    "contextpilot.scoring.logit_tokens=32",
]


def rows_and_credit():
    rows = []
    for row in random_rows(5, count=12, longest_step=150):
        tokens, trained = row.token_ids.tolist(), row.trained.tolist()
        start = min(trained, default=len(tokens) - 1)
        mask = [int(place in trained) for place in range(start, len(tokens))]
        rows.append(Row(tokens[:start], tokens[start:], mask, [], 1))
    # The last ones are short, so the second rank needs fewer packs than the first.
    return sorted(rows, key=lambda row: -len(row.prompt + row.response)), torch.linspace(-1, 2, len(rows)).tolist()


def play(model, packed, rank, ranks):
    rows, credit = rows_and_credit()
    budget = len(rows[0].prompt + rows[0].response)
    passes = Passes(model, Setup(packed, False, budget, budget), AS_ON_GPUS)
    share = slice(rank * len(rows) // ranks, (rank + 1) * len(rows) // ranks)
    data = as_batch(rows[share], credit[share])
    mask = data["response_mask"]
    values = passes.logprobs(data, budget, entropy=True).values() * mask.values()
    logprobs = torch.nested.nested_tensor_from_jagged(values, mask.offsets())
    data["old_log_probs"], data["ref_log_prob"] = logprobs * 1.05, logprobs * 0.8

    gradients = {}
    named = list(passes.engine.module.named_parameters())
    passes.engine.optimizer.register_step_pre_hook(
        lambda *_: gradients.update({name: weight.grad.full_tensor().clone() for name, weight in named})
    )
    losses = passes.update(data, budget)["loss"]
    by_rank = [None] * ranks
    torch.distributed.all_gather_object(by_rank, (logprobs.values(), sum(losses)))
    figures = {"logprobs": torch.cat([x for x, _ in by_rank]), "loss": torch.tensor([x for _, x in by_rank]).mean()}
    return {"figures": figures | gradients, "passes": len(losses)}


def main(rank, ranks, folder):
    load_verl()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    torch.distributed.init_process_group("gloo", (folder / "group").as_uri(), rank=rank, world_size=ranks)
    found = {}
    for family in ("qwen3", "llama"):
        model = folder / f"{family}{rank}"
        model_of(family, tie_word_embeddings=family == "llama").save_pretrained(model)
        tokenizer_with("qwen3").save_pretrained(model)
        for path in ("packed", "stock"):
            found[family, path] = play(model, path == "packed", rank, ranks)
    if rank == 0:
        torch.save(found, folder / f"{ranks}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    folder, ranks = Path(sys.argv[1]), int(sys.argv[2])
    torch.multiprocessing.start_processes(main, (ranks, folder), ranks, start_method="fork")
