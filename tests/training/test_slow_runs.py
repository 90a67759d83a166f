"""Launches that take too long for every test run."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3Config, Qwen3ForCausalLM

from contextpilot.training.checkpoints.store import checkpoints_in, shard_files
from tests.support.commands import ROOT, logged_steps, recipe, run, saved_trees
from tests.support.tokenizers import tokenizer_with

pytestmark = pytest.mark.full


def first_moments(checkpoint):
    ranks = [torch.load(path, weights_only=False)["state"] for path in shard_files(checkpoint / "actor", "optim")]
    return [torch.cat([rank[number]["exp_avg"].to_local() for rank in ranks]) for number in ranks[0]]


def test_packs_on_one_rank_and_on_two_give_verls_own_gradient_and_resume_at_the_end_of_an_epoch(
    tmp_path, tasks, warm_model
):
    def train(name, ranks, epochs):
        recipe(
            f"contextpilot.scoring.packed={name != 'stock'}",
            "actor_rollout_ref.model.enable_gradient_checkpointing=true",
            "actor_rollout_ref.actor.ppo_max_token_len_per_gpu=512",
            "trainer.max_actor_ckpt_to_keep=2",
            "device=cpu",
            "agent=tiny",
            "contextpilot.training.optimizer_steps=1",
            "contextpilot.rollout.rows_per_branch=1",
            "contextpilot.rollout.segments_per_rollout=1",
            "data.train_max_samples=1",
            "actor_rollout_ref.actor.optim.lr=1e-4",
            cwd=tmp_path,
            MODEL_PATH=warm_model,
            DATA_DIR=tasks,
            SAVE_DIR=tmp_path / f"saved{name}",
            MONITOR_DIR=tmp_path / f"monitor{name}",
            GPUS_PER_NODE=ranks,
            TRAIN_BATCH_SIZE=1,
            TOTAL_EPOCHS=epochs,
            N_ROLLOUT=6,
            ROLLOUT_TEMPERATURE=1.3,
            ROLLOUT_TOP_P=1,
            CONTEXTPILOT_SNAPSHOT_BUDGET=13,
            CHECKPOINT_SAVE_CONTENTS="[model,optimizer,extra]",
            VAL_BEFORE_TRAIN=False,
            TEST_FREQ=-1,
            SAVE_FREQ=1,
            WANDB_MODE="disabled",
        )
        return logged_steps(tmp_path / f"monitor{name}")

    (stock,) = train("stock", ranks=1, epochs=1)
    one_rank = train(1, ranks=1, epochs=2)
    assert len(train(2, ranks=2, epochs=1)) == 1
    two_ranks = train(2, ranks=2, epochs=2)

    assert [step["scoring/packed"] for step in (stock, one_rank[0], two_ranks[0])] == [0, 1, 1]
    assert stock["actor/grad_norm"] > 0.01
    names = ("actor/loss", "actor/pg_loss", "actor/entropy", "rollout/logprob_gap_max")
    for ranks, packed in ((1, one_rank[0]), (2, two_ranks[0])):
        assert [packed[name] for name in names] == pytest.approx([stock[name] for name in names], abs=1e-5)
        # After one step, Adam's first moment is a tenth of the gradient.
        moments = (first_moments(tmp_path / f"saved{name}" / "global_step_1") for name in (ranks, "stock"))
        torch.testing.assert_close(*moments, rtol=0, atol=1e-6)

    assert [step["rollout/rows"] for step in two_ranks] == [13, 13]
    assert any(step["rollout/has_signal"] and step["actor/grad_norm"] > 0 for step in two_ranks)
    for alone, shared in zip(one_rank, two_ranks, strict=True):
        names = [
            name
            for name in alone
            if not any(word in name for word in ("timing", "perf/", "latency", "cache", "format", "experiment"))
        ]
        assert {name: shared[name] for name in names} == pytest.approx(
            {name: alone[name] for name in names}, rel=2e-3, abs=2e-4
        )
    # Adam's first moment is a weighted sum of the gradients, so it shows them element by element.
    torch.testing.assert_close(
        *(first_moments(tmp_path / f"saved{n}" / "global_step_2") for n in (2, 1)), rtol=1e-2, atol=1e-6
    )
    merged, single = (AutoModelForCausalLM.from_pretrained(tmp_path / f"saved{n}" / "final") for n in (2, 1))
    torch.testing.assert_close(merged.state_dict(), single.state_dict(), atol=1e-4, rtol=0)


def test_fast_on_two_ranks_leaves_out_rows_and_whole_steps_and_keeps_the_gradient(tmp_path, tasks, warm_model):
    def train(name, *overrides, ranks):
        run(
            *("contextpilot", "train", "recipe=quickstart", "method=grpo", "contextpilot.training.optimizer_steps=16"),
            "actor_rollout_ref.actor.optim.lr=1e-12",  # So that no step is off policy.
            *overrides,
            cwd=tmp_path,
            **{"MODEL_PATH": warm_model, "DATA_DIR": tasks, "SAVE_DIR": name, "MONITOR_DIR": name},
            **{"GPUS_PER_NODE": ranks, "N_ROLLOUT": 3, "TOTAL_TRAINING_STEPS": 1, "WANDB_MODE": "disabled"},
            **{"VAL_BEFORE_TRAIN": False, "TEST_FREQ": -1, "CHECKPOINT_SAVE_CONTENTS": "[model,optimizer,extra]"},
        )
        return logged_steps(tmp_path / name)[0], first_moments(tmp_path / name / "global_step_1")

    # With a rollout correction no row is left out of any pass. Here its weights are all 1.
    every_row = ("algorithm.rollout_correction.rollout_is=token", "contextpilot.scoring.packed=false")
    stock, stock_moments = train("stock", *every_row, ranks=1)
    fast, fast_moments = train("fast", "speed=fast", ranks=2)
    assert 0 < fast["scoring/update_share"] < 0.9 < stock["scoring/update_share"]
    assert "timing_s/ref" in stock and "timing_s/ref" not in fast
    assert fast["actor/optimizer_steps"] == 16 and fast["rollout/sync_gap"] < 1e-3
    assert fast["actor/grad_norm"] == pytest.approx(stock["actor/grad_norm"], rel=1e-3) and stock["actor/grad_norm"] > 0
    torch.testing.assert_close(fast_moments, stock_moments, rtol=0, atol=1e-5)


def test_an_untrained_model_with_qwen3s_template_is_warm_started_and_trained_with_all_tools(tmp_path):
    tokenizer = tokenizer_with("qwen3")
    tokenizer.save_pretrained(tmp_path / "base")
    shape = {"hidden_size": 16, "intermediate_size": 16, "head_dim": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = Qwen3Config(vocab_size=len(tokenizer) + 5, max_position_embeddings=40960, **shape, **heads)
    Qwen3ForCausalLM(config).save_pretrained(tmp_path / "base")

    sizes = ("contextpilot.synth.train_tasks=1", "contextpilot.synth.document_scale=0.05")
    run("contextpilot", "data", "synth", "data/synthetic", *sizes, cwd=tmp_path)
    small = {"GPUS_PER_NODE": 2, "TRAIN_BATCH_SIZE": 2, "WANDB_MODE": "disabled"}
    sft, saved = ("contextpilot", "sft", "device=cpu"), tmp_path / "runs/contextpilot_longbenchv2/checkpoints/qwen3-8b"
    run(*sft, cwd=tmp_path, MODEL_PATH="base", CONTEXTPILOT_CHUNK_TOKENS=200, **small)
    (epoch,) = checkpoints_in(saved / "sft")
    run(*sft, cwd=tmp_path, MODEL_PATH="base", CONTEXTPILOT_CHUNK_TOKENS=200, TOTAL_EPOCHS=2, **small)
    assert list(checkpoints_in(saved / "sft")) == [2 * epoch]

    # With no MODEL_PATH, the recipe takes the warm start from where `sft` left it.
    launched = recipe(
        "trainer.device=cpu",
        # As on GPUs.
        "actor_rollout_ref.model.enable_gradient_checkpointing=true",
        "actor_rollout_ref.actor.fsdp_config.reshard_after_forward=true",
        "contextpilot.training.optimizer_steps=1",
        cwd=tmp_path,
        TRAIN_FILE=ROOT / "data" / "sample.jsonl",
        VAL_FILE=ROOT / "data" / "sample.jsonl",
        N_ROLLOUT=2,
        SINGLE_TURN_MAX_TOKENS=8,
        TOTAL_TRAINING_STEPS=1,
        **small | {"TRAIN_BATCH_SIZE": 1},
    )
    folder = tmp_path / "runs" / "contextpilot_longbenchv2"
    (tree,) = saved_trees(folder / "monitor" / "trajectories")
    assert [(node.stop_reason, node.reward) for node in tree.nodes] == [("no_call", -0.5)] * 2
    assert "ended with no valid tool call" in launched.stdout
    final = folder / "checkpoints" / "qwen3-8b" / "final"
    assert AutoTokenizer.from_pretrained(final).chat_template == tokenizer.chat_template
    assert AutoModelForCausalLM.from_pretrained(final).config.vocab_size == config.vocab_size
