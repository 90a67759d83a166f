"""A short form of sh/reader.sh: every stage, on a model of one layer."""

import csv
import json
import os
import re
import sys
from pathlib import Path

import pytest
from transformers import Qwen3Config, Qwen3ForCausalLM

from contextpilot.settings.loading.carried import FILE
from tests.support.asking import byte_tokenizer
from tests.support.commands import ROOT, logged_steps, run
from tests.support.passages import write_squad
from tests.support.tokenizers import template_text


def run_script(tmp_path, *arguments, env_file="", **changes):
    tokenizer = byte_tokenizer(chat_template=template_text("ours"))
    tokenizer.save_pretrained(tmp_path / "base")
    shape = {"hidden_size": 16, "intermediate_size": 16, "head_dim": 8, "num_hidden_layers": 1}
    config = Qwen3Config(vocab_size=len(tokenizer), num_attention_heads=2, num_key_value_heads=1, **shape)
    Qwen3ForCausalLM(config).save_pretrained(tmp_path / "base")
    (tmp_path / ".env").write_text(f"SAVE_DIR=saved\nTRAIN_BATCH_SIZE=1\nTOTAL_TRAINING_STEPS=1\n{env_file}")
    # In bytes, a prompt is about four times as long.
    sizes = {"turn": 160, "context": 6144, "cleanup": 5000, "stop": 5500, "segment": 4096}
    overrides = [f"contextpilot.limits.{name}_tokens={size}" for name, size in sizes.items()]
    overrides += ["sft.data.max_token_len_per_gpu=6144", "actor_rollout_ref.actor.ppo_max_token_len_per_gpu=6144"]
    tasks = {"DOCUMENT_TOKENS": 1500, "SFT_TASKS": 16, "JOINED_TASKS": 2, "RL_TASKS": 2, "VAL_TASKS": 2}
    steps = {"N_ROLLOUT": 2, "WANDB_MODE": "disabled"}
    command = ("bash", ROOT / "sh/reader.sh", *arguments, *overrides)
    return run(*command, cwd=tmp_path, MODEL_PATH="base", ENV_FILE=".env", timeout=900, **tasks | steps | changes)


def test_too_few_tasks_for_grpo_are_refused_before_the_warm_start(tmp_path):
    passages = write_squad(tmp_path / "questions.json")
    with (tmp_path / "table.csv").open("w", newline="") as table:
        rows = [(question, re.search(r"kept by (\w+)", text)[1], text) for question, text in passages.items()]
        csv.writer(table).writerows([("Frage", "answer", "document"), *rows])

    refused = run_script(tmp_path, "table.csv", "contextpilot.columns.question=Frage", TRAIN_BATCH_SIZE=3, check=False)

    assert refused.returncode == 2 and "2 tasks, fewer than TRAIN_BATCH_SIZE (3)" in refused.stdout
    assert not (tmp_path / "saved/sft").exists()


def first_command_of_a_gpu_recipe(tmp_path, env_file):
    """Runs the script with a `contextpilot` that shows its grader and folder, and fails."""
    (tmp_path / ".env").write_text(env_file)
    spy = tmp_path / "contextpilot"
    spy.write_text('#!/bin/sh\necho "grader=$CONTEXTPILOT_GRADER folder=$SAVE_DIR" >&2\nexit 1\n')
    spy.chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ("bash", ROOT / "sh/reader.sh", "questions.json", "recipe=qwen3-8b")
    return run(*command, cwd=tmp_path, check=False, ENV_FILE="", PATH=path).stdout.strip()


@pytest.mark.parametrize(
    ("env_file", "shown"),
    [
        ("", "grader=exact folder=runs/qwen3-8b"),
        ("OPENAI_BASE_URL=http://judge.invalid/v1", "grader= folder=runs/qwen3-8b"),
        ("CONTEXTPILOT_GRADER=auto\nSAVE_DIR='my $(runs); 1'", "grader=auto folder=my $(runs); 1"),
        ("SAVE_DIR", "Line 1 of .env is not NAME=value."),
    ],
)
def test_the_scripts_defaults_lose_to_the_env_file(tmp_path, env_file, shown):
    assert first_command_of_a_gpu_recipe(tmp_path, env_file).endswith(shown)


def test_the_script_goes_from_questions_to_a_report(tmp_path):
    write_squad(tmp_path / "questions.json")
    for_other_runs = "POLICY_BASE_URL=http://policy.invalid/v1\nINSTANCES_FILE=other_tasks.txt"

    finished = run_script(tmp_path, "questions.json", env_file=for_other_runs)

    saved = tmp_path / "saved"
    assert "The teacher solved" in finished.stdout and "on 2 paired tasks" in finished.stdout
    # The file's one step is GRPO's alone.
    assert int(re.search(r"Training for (\d+) step", finished.stdout)[1]) > 1
    assert len(logged_steps(saved / "monitor")) == 1 and (saved / "report.html").is_file()
    for model in ("sft/final", "final"):
        assert json.loads((saved / model / FILE).read_text())["documents"]["chunk_tokens"] == 112
    # `eval` got no `agent`: it came with the model.
    run_settings = json.loads((saved / "eval/step_1/evaluation.json").read_text())["run"]
    assert not run_settings["contextpilot.agent.gating"] and len(run_settings["contextpilot.agent.tools"]) == 6
