"""`python -m tests.support.both_paths FOLDER RANKS`: the same rows through verl's engine, packed and not."""

import os
import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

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


def play(model, packed, rank, ranks, overrides):
    rows, credit = rows_and_credit()
    budget = len(rows[0].prompt + rows[0].response)
    passes = Passes(model, Setup(packed, False, budget, budget), [*AS_ON_GPUS, *overrides])
    share = slice(rank * len(rows) // ranks, (rank + 1) * len(rows) // ranks)
    data = as_batch(rows[share], credit[share])
    mask = data["response_mask"]
    values = passes.logprobs(data, budget, entropy=True).values() * mask.values()
    logprobs = torch.nested.nested_tensor_from_jagged(values, mask.offsets())
    data["old_log_probs"], data["ref_log_prob"] = logprobs * 1.05, logprobs * 0.8

    gradients = {}
    named = [(name, weight) for name, weight in passes.engine.module.named_parameters() if weight.requires_grad]
    passes.engine.optimizer.register_step_pre_hook(
        lambda *_: gradients.update({name: weight.grad.full_tensor().clone() for name, weight in named})
    )
    losses = passes.update(data, budget)["loss"]
    by_rank = [None] * ranks
    torch.distributed.all_gather_object(by_rank, (logprobs.values(), sum(losses)))
    figures = {"logprobs": torch.cat([x for x, _ in by_rank]), "loss": torch.tensor([x for _, x in by_rank]).mean()}
    found = {"figures": figures | gradients, "passes": len(losses)}
    return found | (merged_and_saved(passes, data, budget, model) if overrides and packed else {})


def merged_and_saved(passes, data, budget, model):
    """After the update: the weights that a rollout server would get, the adapter's log-probs, and a checkpoint."""
    sent = dict(passes.engine.get_per_tensor_param()[0])
    passes.engine.save_checkpoint(str(model.parent / f"checkpoint{torch.distributed.get_world_size()}"))
    masks = data["response_mask"].unbind()
    logprobs = passes.logprobs(data, budget, entropy=False).unbind()
    return {"sent": sent, "scored": list(zip(data["input_ids"].unbind(), masks, logprobs, strict=True))}


def with_an_adapter(model):
    """Overrides that start from an adapter which changes the model, as a new one would not."""
    torch.manual_seed(0)
    config = LoraConfig(task_type="CAUSAL_LM", r=4, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(model), config).save_pretrained(model / "start")
    return ["actor_rollout_ref.model.lora_rank=4", f"actor_rollout_ref.model.lora_adapter_path={model / 'start'}"]


def main(rank, ranks, folder):
    load_verl()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    torch.distributed.init_process_group("gloo", (folder / "group").as_uri(), rank=rank, world_size=ranks)
    found = {}
    for family in ("qwen3", "llama", "qwen3-lora"):
        model = folder / f"{family}{rank}"
        model_of(family.removesuffix("-lora"), tie_word_embeddings=family == "llama").save_pretrained(model)
        tokenizer_with("qwen3").save_pretrained(model)
        overrides = with_an_adapter(model) if family.endswith("-lora") else []
        for path in ("packed", "stock"):
            found[family, path] = play(model, path == "packed", rank, ranks, overrides)
    if rank == 0:
        torch.save(found, folder / f"{ranks}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    folder, ranks = Path(sys.argv[1]), int(sys.argv[2])
    torch.multiprocessing.start_processes(main, (ranks, folder), ranks, start_method="fork")
