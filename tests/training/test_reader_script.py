"""A short form of sh/reader.sh: every stage, on a model of one layer."""

import json

from transformers import Qwen3Config, Qwen3ForCausalLM

from contextpilot.settings.loading.carried import FILE
from tests.support.asking import byte_tokenizer
from tests.support.commands import ROOT, logged_steps, run
from tests.support.passages import write_squad
from tests.support.tokenizers import template_text


def run_script(tmp_path, **changes):
    tokenizer = byte_tokenizer(chat_template=template_text("ours"))
    tokenizer.save_pretrained(tmp_path / "base")
    shape = {"hidden_size": 16, "intermediate_size": 16, "head_dim": 8, "num_hidden_layers": 1}
    config = Qwen3Config(vocab_size=len(tokenizer), num_attention_heads=2, num_key_value_heads=1, **shape)
    Qwen3ForCausalLM(config).save_pretrained(tmp_path / "base")
    write_squad(tmp_path / "questions.json")
    # In bytes, a prompt is about four times as long.
    sizes = {"turn": 160, "context": 6144, "cleanup": 5000, "stop": 5500, "segment": 4096}
    overrides = [f"contextpilot.limits.{name}_tokens={size}" for name, size in sizes.items()]
    overrides += ["sft.data.max_token_len_per_gpu=6144", "actor_rollout_ref.actor.ppo_max_token_len_per_gpu=6144"]
    tasks = {"DOCUMENT_TOKENS": 1500, "SFT_TASKS": 16, "JOINED_TASKS": 2, "RL_TASKS": 2, "VAL_TASKS": 2}
    steps = {"TRAIN_BATCH_SIZE": 1, "N_ROLLOUT": 2, "TOTAL_TRAINING_STEPS": 1, "WANDB_MODE": "disabled"}
    command = ("bash", ROOT / "sh/reader.sh", "questions.json", *overrides)
    return run(*command, cwd=tmp_path, MODEL_PATH="base", SAVE_DIR="saved", timeout=900, **tasks | steps | changes)


def test_too_few_tasks_for_grpo_are_refused_before_the_warm_start(tmp_path):
    refused = run_script(tmp_path, TRAIN_BATCH_SIZE=3, check=False)

    assert refused.returncode == 2 and "2 tasks, fewer than TRAIN_BATCH_SIZE (3)" in refused.stdout
    assert not (tmp_path / "saved/sft").exists()


def test_the_script_goes_from_questions_to_a_report(tmp_path):
    finished = run_script(tmp_path)

    saved = tmp_path / "saved"
    assert "The teacher solved" in finished.stdout and "on 2 paired tasks" in finished.stdout
    assert len(logged_steps(saved / "monitor")) == 1 and (saved / "report.html").is_file()
    for model in ("sft/final", "final"):
        assert json.loads((saved / model / FILE).read_text())["documents"]["chunk_tokens"] == 112
    # `eval` got no `agent`: it came with the model.
    run_settings = json.loads((saved / "eval/step_1/evaluation.json").read_text())["run"]
    assert not run_settings["contextpilot.agent.gating"] and len(run_settings["contextpilot.agent.tools"]) == 6
