"""Each mistake gives one line that names its cause, before Ray starts."""

import json
import os
import shutil

import pytest
import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from contextpilot.cli.main import main
from contextpilot.tasks.writer import task_row
from contextpilot.training import rl, sft

ROLLOUT = "actor_rollout_ref.rollout"


class Launched(Exception):
    pass


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.save_pretrained(folder)
    shape = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=40960, **shape)
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder


def write_tasks(**second_row):
    rows = [task_row(task_id=str(n), question="Which?", answer="B", source="test", document="Text.") for n in range(2)]
    with open("tasks.jsonl", "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in (rows[0], rows[1] | second_row))


@pytest.fixture(autouse=True)
def workable_run(model, tmp_path, monkeypatch, private_environment):
    def launch(*_, **__):
        raise Launched

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(rl, "prepare_process", launch)
    monkeypatch.setattr(sft, "prepare_process", launch)
    write_tasks()
    os.environ.update(MODEL_PATH=str(model), TRAIN_FILE="tasks.jsonl", VAL_FILE="tasks.jsonl", TRAIN_BATCH_SIZE="2")


@pytest.fixture
def refusal(capsys):
    def refuse(*overrides, command="train"):
        capsys.readouterr()
        assert main([command, "device=cpu", *overrides]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return refuse


def test_the_run_that_the_other_tests_spoil_would_launch():
    with pytest.raises(Launched):
        main(["train", "device=cpu"])


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("trainer.total_epoch=1", "Did you mean trainer.total_epochs?"),
        ("contextpilot.rollout.branchng=none", "Did you mean contextpilot.rollout.branching?"),
        ("+contextpilot.rollout.branchng=none", "Did you mean contextpilot.rollout.branching?"),
        ("row_budget=5", "Did you mean contextpilot.rollout.row_budget?"),
        ("recipe=qwen3-9b", "qwen3-8b"),
        ("device=tpu", "cpu, cuda"),
        ("trainer.save_freq", "write key=value"),
        ("trainer.project_name=a b(", "quote a value"),
        ("trainer.project_name=${nothing}", "'nothing' not found"),
        ("contextpilot.rollout.branching=best", "'sensitivity'"),
        ("contextpilot.limits.turn_tokens=many", "contextpilot.limits.turn_tokens"),
        ("contextpilot.agent.tools=[finish,serchEngine]", "searchEngine"),
        ("contextpilot.training.optimizer_steps=17", "as few as 16 rows"),
        ("contextpilot.template.file=none.jinja", "none.jinja"),
        ("data.max_prompt_length=100", "tasks.jsonl, row 1"),
        ("algorithm.adv_estimator=gae", "advantages come from the tree"),
        ("actor_rollout_ref.actor.ppo_mini_batch_size=4", "optimizer_steps"),
        ("actor_rollout_ref.actor.ppo_max_token_len_per_gpu=100", "a row of 28048 tokens"),
        ("actor_rollout_ref.actor.optim.lr=fast", "optim.lr"),
        (f"{ROLLOUT}.name=vllm", "contradicts device=cpu"),
        (f"{ROLLOUT}.val_kwargs.top_p=2", "val_kwargs.top_p"),
        ("trainer.resume_mode=resume_path", "resume_from_path"),
    ],
)
def test_a_bad_override(refusal, override, words):
    assert words in refusal(override)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("MODEL_PATH", "/no/such/model", "/no/such/model does not exist"),
        ("MODEL_PATH", "", "contextpilot sft"),
        ("MODEL_PATH", ".", "no config.json"),
        ("TRAIN_FILE", "missing.parquet", "missing.parquet"),
        ("VAL_FILE", "missing.parquet", "missing.parquet"),
        ("ENV_FILE", "missing.env", "missing.env"),
        ("SAVE_DIR", "tasks.jsonl/saved", "SAVE_DIR"),
        ("MONITOR_DIR", "tasks.jsonl", "MONITOR_DIR"),
        ("CONTEXTPILOT_SYSTEM_PROMPT_FILE", "missing.txt", "missing.txt"),
        ("N_ROLLOUT", "eight", "N_ROLLOUT must be a whole number"),
        ("N_ROLLOUT", "0", "N_ROLLOUT"),
        ("TRAIN_BATCH_SIZE", "3", "2 tasks, fewer than TRAIN_BATCH_SIZE"),
        ("TOTAL_TRAINING_STEPS", "0", "TOTAL_TRAINING_STEPS"),
        ("VAL_BEFORE_TRAIN", "maybe", "true or false"),
        ("ROLLOUT_TEMPERATURE", "0", "ROLLOUT_TEMPERATURE"),
        ("ROLLOUT_TOP_P", "1.5", "ROLLOUT_TOP_P"),
        ("ROLLOUT_MAX_MODEL_LEN", "8192", "stop_tokens (26000) must not exceed context_tokens (8192)"),
        ("ROLLOUT_MAX_MODEL_LEN", "50000", "is 40960 tokens"),
        ("CONTEXTPILOT_AUTO_DELETE_TOKEN_LIMIT", "30000", "CONTEXTPILOT_BUDGET_TOKEN_LIMIT"),
        ("CONTEXTPILOT_SNAPSHOT_BUDGET", "4", "8 rollouts"),
        ("CHECKPOINT_LOAD_CONTENTS", "[model,optimizer]", "only what is saved can be loaded"),
        ("NNODES", "2", "NNODES"),
        ("WANDB_MODE", "ofline", "WANDB_MODE"),
    ],
)
def test_a_bad_variable(refusal, name, value, words):
    os.environ[name] = value
    assert words in refusal()


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"document_content": None}, "document"),
        ({"document_content": " "}, "document"),
        ({"reward_model": {}}, "answer"),
        ({"reward_model": {"ground_truth": "Paris"}}, "CONTEXTPILOT_GRADER=exact"),
    ],
)
def test_a_bad_row_is_named(refusal, row, words):
    write_tasks(**row)
    line = refusal()
    assert "tasks.jsonl, row 2" in line
    assert words in line


def test_a_question_that_fits_only_without_the_tool_schemas_is_named(refusal):
    write_tasks(prompt=[{"role": "user", "content": "word " * 3000}])
    os.environ.update(CONTEXTPILOT_AUTO_DELETE_TOKEN_LIMIT="4000", CONTEXTPILOT_BUDGET_TOKEN_LIMIT="4000")
    line = refusal()
    assert "tasks.jsonl, row 2" in line
    assert "tool schemas" in line
    with pytest.raises(Launched):
        main(["train", "device=cpu", "contextpilot.agent.tools=[finish]"])


def test_twin_keys_that_disagree(refusal):
    assert "contradicts" in refusal(f"{ROLLOUT}.n=4", "contextpilot.rollout.initial=5")


def test_a_broken_env_file_names_the_line_and_not_its_text(refusal, tmp_path):
    (tmp_path / "keys.env").write_text("A=1\n\nOPENAI_API_KEY secret\n")
    os.environ["ENV_FILE"] = "keys.env"
    assert refusal() == "contextpilot: Line 3 of keys.env is not NAME=value."


def test_too_few_gpus(refusal, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert "needs 8 GPUs" in refusal("device=cuda")
    os.environ["TENSOR_MODEL_PARALLEL_SIZE"] = "3"
    assert "replicas of 3" in refusal("device=cuda")


def test_a_model_without_weights(refusal, model):
    shutil.copytree(model, "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    os.environ["MODEL_PATH"] = "bare"
    assert "no weights" in refusal()


def test_sft_refuses_tasks_that_its_teacher_cannot_solve(refusal):
    assert "tasks.jsonl, row 1: the scripted teacher" in refusal(command="sft")


def test_sft_does_not_resume_a_warm_start_of_other_tasks(refusal, tmp_path):
    def synth(seed):
        sizes = ("contextpilot.synth.train_tasks=1", "contextpilot.synth.val_tasks=1")
        assert main(["data", "synth", ".", "agent=small", *sizes, f"contextpilot.synth.seed={seed}"]) == 0

    os.environ.update(TRAIN_FILE="train.parquet", SAVE_DIR="saved")
    for _ in range(2):
        synth(seed=0)
        with pytest.raises(Launched):
            main(["sft", "device=cpu", "agent=small"])
        (tmp_path / "saved" / "sft" / "latest_checkpointed_iteration.txt").write_text("1")
    synth(seed=1)
    assert "holds a warm start of another model, other tasks" in refusal("agent=small", command="sft")
