"""Each mistake gives one line that names its cause, before Ray starts."""

import os
import shutil
from pathlib import Path

import pytest
import torch

from contextpilot.cli.main import main
from contextpilot.identity import sft_identity
from contextpilot.training.checkpoints.store import publish, staged
from contextpilot.training.config import compose_sft
from tests.training.preflight.workable import Launched, write_tasks

ROLLOUT = "actor_rollout_ref.rollout"
pytestmark = pytest.mark.usefixtures("workable_run")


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
        ("device=tpu", "cpu, cpu_vllm, cuda"),
        ("trainer.save_freq", "write key=value"),
        ("trainer.project_name=a b(", "quote a value"),
        ("trainer.project_name=${nothing}", "'nothing' not found"),
        ("contextpilot.rollout.branching=best", "'sensitivity'"),
        ("contextpilot.limits.turn_tokens=many", "contextpilot.limits.turn_tokens"),
        ("contextpilot.agent.tools=[finish,serchEngine]", "searchEngine"),
        ("contextpilot.rollout.fork_tools=[finnish]", "fork_tools names 'finnish'"),
        ("contextpilot.training.optimizer_steps=17", "as few as 16 rows"),
        ("contextpilot.template.file=none.jinja", "none.jinja"),
        ("data.max_prompt_length=100", "tasks.jsonl, row 1"),
        ("model_engine=megatron", "trains with FSDP2"),
        ("actor_rollout_ref.model.lora.rank=8", "Use actor_rollout_ref.model.lora_rank"),
        ("actor_rollout_ref.model.lora_adapter_path=a", "needs the adapter's lora_rank"),
        ("actor_rollout_ref.model={lora_rank:8,target_modules:[lm_head]}", "cannot hold lm_head"),
        ("actor_rollout_ref.model={lora_rank:8,lora:{merge:false}}", "holds no adapter"),
        ("trainer.save_freq=1,2", "--multirun"),
        ("trainer.critic_warmup=2", "GRPO has no critic"),
        ("algorithm.adv_estimator=gae", "advantages come from the tree"),
        ("actor_rollout_ref.actor.ppo_mini_batch_size=4", "optimizer_steps"),
        ("actor_rollout_ref.actor.ppo_max_token_len_per_gpu=100", "a row of 28048 tokens"),
        ("actor_rollout_ref.actor.optim.lr=fast", "optim.lr"),
        (f"{ROLLOUT}.name=sglang", "contradicts device=cpu"),
        (f"{ROLLOUT}.logprobs_mode=raw_logits", "use processed_logprobs or raw_logprobs"),
        (f"{ROLLOUT}.logprobs_mode=processed_logits", "use processed_logprobs or raw_logprobs"),
        (f"{ROLLOUT}.val_kwargs.top_p=2", "val_kwargs.top_p"),
        ("trainer.resume_mode=resume_path", "not a global_step_N checkpoint"),
        ("trainer.del_local_ckpt_after_load=true", "trainer.del_local_ckpt_after_load cannot be True"),
        ("trainer.default_hdfs_dir=elsewhere", "trainer.default_hdfs_dir cannot be"),
        ("actor_rollout_ref.actor.checkpoint.async_save=true", "async_save cannot be True"),
        ("actor_rollout_ref.actor.checkpoint.save_contents=7", "both need model"),
        ("trainer.max_actor_ckpt_to_keep=0", "from 1 up, or null"),
        ("contextpilot.training.agent_nodes=cpu", "contradicts a run on this machine alone"),
        ("+contextpilot.limit.turns=3", "Did you mean contextpilot.limits?"),
        ("+contextpilot.template.arguments.x=[1]", "contextpilot.template.arguments.x"),
        ("contextpilot.synth.kinds=[riddle]", "'lookup'"),
        ("data.train_max_samples=few", "data.train_max_samples must be a whole number"),
        ("data.max_prompt_length=long", "data.max_prompt_length must be"),
        ("data.train_files=null", "names no task file"),
        ("trainer.test_freq=often", "TEST_FREQ"),
        ("paths.save_dir=null", "(SAVE_DIR), must be set"),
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
        ("ROLLOUT_TEMPERATURE", "1e-40", "ROLLOUT_TEMPERATURE"),
        ("TRAIN_FILE", "~data/t.jsonl", "~data/t.jsonl"),
        ("ROLLOUT_TOP_P", "1.5", "ROLLOUT_TOP_P"),
        ("ROLLOUT_MAX_MODEL_LEN", "8192", "stop_tokens (26000) must not exceed context_tokens (8192)"),
        ("ROLLOUT_MAX_MODEL_LEN", "50000", "is 40960 tokens"),
        ("CONTEXTPILOT_AUTO_DELETE_TOKEN_LIMIT", "30000", "CONTEXTPILOT_BUDGET_TOKEN_LIMIT"),
        ("CONTEXTPILOT_SNAPSHOT_BUDGET", "4", "8 rollouts"),
        ("CHECKPOINT_LOAD_CONTENTS", "[model,optimizer]", "only what is saved can be loaded"),
        ("NNODES", "0", "NNODES"),
        ("TENSOR_MODEL_PARALLEL_SIZE", "2", "With device=cpu"),
        ("GPU_MEMORY_UTILIZATION", "60", "at most 1"),
        ("OPENAI_API_KEY", "two\nlines", "OPENAI_API_KEY holds a line break"),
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


@pytest.mark.parametrize(
    ("gpus", "parallel", "words"),
    [(1, 1, "needs 8 GPUs"), (8, 3, "replicas of 3"), (8, 8, "12 attention heads and 6"), (8, 4, "among 4 GPUs")],
)
def test_gpus_that_do_not_fit_the_topology_or_the_model(refusal, monkeypatch, gpus, parallel, words):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr("contextpilot.training.preflight.run.check_vllm", lambda: None)
    os.environ["TENSOR_MODEL_PARALLEL_SIZE"] = str(parallel)
    assert words in refusal("device=cuda", "contextpilot.search.backend=embedded")


@pytest.mark.parametrize("override", ["trainer.max_actor_ckpt_to_keep=null", "trainer.nnodes=2"])
def test_settings_that_are_no_mistake(override):
    with pytest.raises(Launched):
        main(["train", "device=cpu", override])


def test_a_model_without_weights(refusal, model):
    shutil.copytree(model, "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    os.environ["MODEL_PATH"] = "bare"
    assert "no weights" in refusal()


def test_sft_refuses_tasks_that_its_teacher_cannot_solve(refusal):
    assert "tasks.jsonl, row 1: the scripted teacher" in refusal(command="sft")


def test_sft_refuses_to_gate_its_teacher(refusal):
    assert main(["data", "synth", ".", "agent=small"]) == 0
    os.environ["TRAIN_FILE"] = "train.parquet"
    assert "gating=false" in refusal("agent=small", "contextpilot.agent.gating=true", command="sft")


def test_sft_does_not_resume_a_warm_start_of_other_tasks_or_settings(refusal, tmp_path):
    def synth(seed):
        sizes = ("contextpilot.synth.train_tasks=1", "contextpilot.synth.val_tasks=1")
        assert main(["data", "synth", ".", "agent=small", *sizes, f"contextpilot.synth.seed={seed}"]) == 0

    os.environ.update(TRAIN_FILE="train.parquet", SAVE_DIR="saved")
    folder, model = tmp_path / "saved" / "sft", Path(os.environ["MODEL_PATH"])
    for step in (1, 2):
        synth(seed=0)
        with pytest.raises(Launched):
            main(["sft", "device=cpu", "agent=small"])
        staged(folder, step).mkdir(parents=True)
        publish(folder, step, 1, sft_identity(compose_sft(["device=cpu"]), model, folder / "demonstrations.parquet"))
    synth(seed=1)
    differences = "differs from this one in: the tasks, trials or agent settings; optim.lr (was 1e-05, is 0.5)."
    assert differences in refusal("agent=small", "optim.lr=0.5", command="sft")
