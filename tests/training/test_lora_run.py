"""LoRA through the real trainers, on the embedded engine. servers/test_vllm_run.py has it on vLLM."""

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from tests.support.commands import logged_steps, recipe, run

pytestmark = pytest.mark.full


def assert_merges_its_adapter(final, base):
    tokens = torch.arange(5, 105)[None]
    start, merged = (AutoModelForCausalLM.from_pretrained(path) for path in (base, final))
    before = start(tokens).logits.log_softmax(-1)
    expected = PeftModel.from_pretrained(start, final / "adapter")(tokens).logits.log_softmax(-1)
    assert (
        (merged(tokens).logits.log_softmax(-1) - expected).abs().max() < 1e-4 < 1e-2 < (before - expected).abs().max()
    )


def test_a_lora_run_resumes_on_the_other_scoring_path_from_its_adapter_alone(tmp_path, tasks, warm_model):
    def train(steps, packed):
        return recipe(
            *("device=cpu", "agent=tiny", f"contextpilot.scoring.packed={packed}"),
            *("actor_rollout_ref.model.lora_rank=4", "++actor_rollout_ref.actor.checkpoint.save_lora_only=true"),
            *("actor_rollout_ref.actor.optim.lr=2e-3", "contextpilot.training.optimizer_steps=2"),
            cwd=tmp_path,
            MODEL_PATH=warm_model,
            DATA_DIR=tasks,
            SAVE_DIR="saved",
            MONITOR_DIR="watched",
            TRAIN_BATCH_SIZE=2,
            CONTEXTPILOT_SNAPSHOT_BUDGET=24,
            ROLLOUT_TEMPERATURE=1.3,
            ROLLOUT_TOP_P=1,
            ROLLOUT_TOP_K=-1,
            TOTAL_TRAINING_STEPS=steps,
            VAL_BEFORE_TRAIN=False,
            TEST_FREQ=-1,
        ).stdout

    train(2, packed=True)
    assert "Resuming after step 2" in train(3, packed=False)
    steps = logged_steps(tmp_path / "watched")
    assert [step["scoring/packed"] for step in steps] == [1, 1, 0]
    assert all(step["rollout/logprob_gap_max"] < 1e-3 for step in steps)
    # The reference is the model without its adapter. A resume that had lost the adapter would start at 0 again.
    assert steps[2]["actor/kl_loss"] > 2 * steps[0]["actor/kl_loss"] > 0
    assert_merges_its_adapter(tmp_path / "saved" / "final", warm_model)


def test_a_lora_warm_start_resumes(tmp_path, tasks, warm_model):
    command = ("contextpilot", "sft", "device=cpu", "agent=tiny", "model.lora_rank=4", "optim.lr=2e-3")
    variables = {"MODEL_PATH": warm_model, "TRAIN_FILE": tasks / "val.parquet", "SAVE_DIR": ".", "TRAIN_BATCH_SIZE": 4}
    run(*command, cwd=tmp_path, **variables)
    (first,) = (int(path.name.rpartition("_")[2]) for path in (tmp_path / "sft").glob("global_step_*"))
    output = run(*command, cwd=tmp_path, TOTAL_EPOCHS=2, **variables).stdout
    assert f"Step {first + 1} of {2 * first}: loss" in output and "Step 1 of" not in output
    assert_merges_its_adapter(tmp_path / "sft" / "final", warm_model)
