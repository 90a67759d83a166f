"""The real trainer, when whole queries and whole steps go unscored."""

import json
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from contextpilot.cli.main import main
from contextpilot.rendering.loading import CHATML_TEMPLATE_FILE
from tests.support.commands import ROOT, logged_steps, processes_in, recipe, run


@pytest.fixture(scope="module")
def stopped(tmp_path_factory, tasks, warm_model):
    folder = tmp_path_factory.mktemp("outage")
    (folder / "template.jinja").write_text("{#- ${ours} -#}" + CHATML_TEMPLATE_FILE.read_text())
    process = recipe(
        *("device=cpu", "agent=tiny", "contextpilot.template.file=template.jinja"),
        "actor_rollout_ref.rollout.agent.agent_loop_manager_class=tests.support.outage_manager.OutageManager",
        "contextpilot.rollout.branching=none",
        "contextpilot.training.optimizer_steps=8",
        "contextpilot.unscored.limit=0.75",
        "actor_rollout_ref.actor.optim.lr=1e-4",
        "algorithm.rollout_correction=null",
        "trainer.max_actor_ckpt_to_keep=3",
        "data.val_max_samples=1",
        "trainer.log_val_generations=1",
        cwd=folder,
        check=False,
        PYTHONPATH=ROOT,
        MODEL_PATH=warm_model,
        DATA_DIR=tasks,
        SAVE_DIR="saved",
        MONITOR_DIR="watched",
        TRAIN_BATCH_SIZE=2,
        N_ROLLOUT=4,
        MAX_SAMPLES_PER_TRAJECTORY=1,
        SAVE_FREQ=1,
        TEST_FREQ=5,
        VAL_BEFORE_TRAIN=False,
    )
    assert process.returncode == 2, process.stdout[-8000:]
    return SimpleNamespace(folder=folder, output=process.stdout, saved=folder / "saved")


def test_unscored_queries_leave_the_step_and_an_empty_step_passes(stopped):
    steps = logged_steps(stopped.folder / "watched")
    assert [step["rollout/dropped_queries"] for step in steps] == [1, 2, 0, 2, 2]
    assert [step["rollout/unscored"] for step in steps] == [4, 8, 0, 8, 8]
    assert [step["actor/optimizer_steps"] for step in steps] == [4, 0, 8, 0, 0]
    assert all(step["timing_s/step"] >= step["timing_s/gen"] > 0 for step in steps)
    for step in (steps[0], steps[2]):
        assert step["critic/score/mean"] == pytest.approx(step["rollout/reward"], abs=1e-5)
    (summary,) = (json.loads(path.read_text()) for path in (stopped.folder / "watched" / "valid_logs").iterdir())
    assert (summary["episodes"], summary["unscored"], "accuracy" in summary) == (0, 1, False)


def test_the_run_stops_with_one_message_that_names_the_service_and_leaves_no_process(stopped):
    assert "contextpilot: 37 of the last 49 episodes are unscored" in stopped.output
    assert "The policy service failed in 37 of them, last with: switched off." in stopped.output
    assert "Traceback" not in stopped.output
    assert processes_in(stopped.folder) == []


def test_any_checkpoint_exports_with_the_runs_template_and_empty_steps_changed_no_weight(stopped, warm_model, tmp_path):
    assert sorted(path.name for path in stopped.saved.glob("global_step_*")) == [f"global_step_{n}" for n in (3, 4, 5)]
    sources = {"third": stopped.saved / "global_step_3" / "actor", "latest": stopped.saved, "sft": warm_model.parent}
    for name, source in sources.items():
        assert main(["export", str(source), str(tmp_path / name)]) == 0
    third, latest, sft, warm = (
        AutoModelForCausalLM.from_pretrained(path).state_dict()
        for path in (*(tmp_path / n for n in sources), warm_model)
    )
    torch.testing.assert_close((third, sft), (latest, warm), atol=0, rtol=0)
    assert not torch.equal(third["model.norm.weight"], warm["model.norm.weight"])
    assert AutoTokenizer.from_pretrained(tmp_path / "third").chat_template.startswith("{#- ${ours} -#}")


def test_export_takes_a_precision_and_replaces_nothing(stopped, tmp_path, capsys):
    run("contextpilot", "export", stopped.saved, tmp_path, "--dtype", "bfloat16", cwd=tmp_path.parent)
    assert "attn_implementation" not in (tmp_path / "config.json").read_text()
    assert AutoModelForCausalLM.from_pretrained(tmp_path).dtype == torch.bfloat16
    assert main(["export", str(stopped.saved), str(tmp_path)]) == 2
    assert main(["export", str(tmp_path), str(tmp_path / "again")]) == 2
    errors = capsys.readouterr().err
    assert "already exists" in errors
    assert "neither a global_step_N checkpoint" in errors
