"""`python -m tests.support.both_paths FOLDER RANKS`: rows through verl's engine, as `speed=exact` and as stock verl."""

import os
import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from benchmarks.speed.passes import Passes, Setup, as_batch, load_verl
from contextpilot.packing.passes import PassPlan, Savings
from contextpilot.rollout.rows import Row
from tests.packing.forests import model_of, random_rows
from tests.support.tokenizers import tokenizer_with

AS_ON_GPUS = [
    "actor_rollout_ref.actor.fsdp_config.reshard_after_forward=true",
    "actor_rollout_ref.actor.optim.clip_grad=1e9",
    "contextpilot.scoring.logit_tokens=32",
    # Large enough for the second step's ratios to matter, and linear, so that rounding stays rounding.
    "actor_rollout_ref.actor.optim.lr=1e-4",
    "actor_rollout_ref.actor.optim.override_optimizer_config={eps:1e-2}",
]
WITHOUT_KL = ["actor_rollout_ref.actor.use_kl_loss=false", "actor_rollout_ref.actor.loss_agg_mode=token-mean"]
STEPS = 2


def rows_and_credit():
    rows = []
    for row in random_rows(5, count=12, longest_step=150):
        tokens, trained = row.token_ids.tolist(), row.trained.tolist()
        start = min(trained, default=len(tokens) - 1)
        mask = [int(place in trained) for place in range(start, len(tokens))]
        rows.append(Row(tokens[:start], tokens[start:], mask, [], 1))
    # The last ones are short, so the second rank needs fewer packs than the first.
    credit = [0 if row % 3 == 1 else value for row, value in enumerate(torch.linspace(-1, 2, len(rows)).tolist())]
    return sorted(rows, key=lambda row: -len(row.prompt + row.response)), credit


def play(model, packed, rank, ranks, overrides):
    """Two optimizer steps. With `packed`, each pass also leaves out what `speed=exact` does."""
    rows, credit = rows_and_credit()
    budget = len(rows[0].prompt + rows[0].response)
    passes = Passes(model, Setup(packed, False, budget), [*AS_ON_GPUS, *overrides])
    tokens = [sum(row.mask) for row in rows]
    plan = PassPlan(list(map(bool, credit)), tokens, STEPS, passes.savings if packed else Savings())
    # A row of padding, which every rank has in every step.
    rows, credit = [*rows, Row([0], [0], [0], [], 0)], [*credit, 0]

    def batch(chosen):
        return as_batch([rows[row] for row in chosen], [credit[row] for row in chosen])

    every_row = batch(range(len(rows)))
    scored = passes.logprobs(every_row, entropy=True).unbind()
    logprobs = [values * torch.tensor(row.mask) for values, row in zip(scored, rows, strict=True)]
    figures = {"logprobs": torch.cat(logprobs)}
    named = [(name, weight) for name, weight in passes.engine.module.named_parameters() if weight.requires_grad]
    losses, counts = [], []
    passes.engine.optimizer.register_step_pre_hook(
        lambda *_: figures.update({(len(losses), name): weight.grad.full_tensor().clone() for name, weight in named})
    )
    for step in plan.by_step:
        slots = -(-len(step) // ranks)
        share = [*step[rank * slots : (rank + 1) * slots], *[len(rows) - 1] * (slots + 1)][: slots + 1]
        data = batch(share).update(plan.loss_fields(share))
        old = [logprobs[row] if row in plan.old else torch.zeros_like(logprobs[row]) for row in share]
        data["old_log_probs"] = torch.nested.as_nested_tensor(old, layout=torch.jagged)
        reference = [0.8 * logprobs[row] for row in share]
        data["ref_log_prob"] = torch.nested.as_nested_tensor(reference, layout=torch.jagged)
        by_pack = passes.update(data, rows=len(tokens) / STEPS)["loss"]
        losses.append(sum(by_pack))
        counts.append(len(by_pack))
    figures["loss"] = torch.tensor(losses) / ranks
    torch.distributed.all_reduce(figures["loss"])
    found = {"figures": figures, "passes": sum(counts), "old": len(plan.old), "update": len(plan.update)}
    return found | (merged_and_saved(passes, every_row, model) if "lora" in model.name and packed else {})


def merged_and_saved(passes, data, model):
    """After the update: the weights that a rollout server would get, the adapter's log-probs, and a checkpoint."""
    sent = dict(passes.engine.get_per_tensor_param()[0])
    passes.engine.save_checkpoint(str(model.parent / f"checkpoint{torch.distributed.get_world_size()}"))
    masks = data["response_mask"].unbind()
    logprobs = passes.logprobs(data, entropy=False).unbind()
    return {"sent": sent, "scored": list(zip(data["input_ids"].unbind(), masks, logprobs, strict=True))}


def rates_around_a_resume(model, checkpoint):
    """The learning rate after two steps of a warm-up, and that of an engine which has loaded their checkpoint."""
    overrides = [*AS_ON_GPUS, "actor_rollout_ref.actor.optim.lr_warmup_steps=10"]
    saving, loading = (Passes(model, Setup(True, False, 64), overrides).engine for _ in range(2))
    for _ in range(2):
        saving.lr_scheduler_step()
    saving.save_checkpoint(str(checkpoint))
    loading.load_checkpoint(str(checkpoint), del_local_after_load=False)
    return [engine.optimizer.param_groups[0]["lr"] for engine in (saving, loading)]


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
        overrides = with_an_adapter(model) if family.endswith("-lora") else WITHOUT_KL * (family == "llama")
        for path in ("packed", "stock"):
            found[family, path] = play(model, path == "packed", rank, ranks, overrides)
    found["llama", "packed"]["rates"] = rates_around_a_resume(folder / f"llama{rank}", folder / f"resumed{ranks}")
    if rank == 0:
        torch.save(found, folder / f"{ranks}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    folder, ranks = Path(sys.argv[1]), int(sys.argv[2])
    torch.multiprocessing.start_processes(main, (ranks, folder), ranks, start_method="fork")
