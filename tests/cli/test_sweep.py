"""`--multirun` and `--config-dir`."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
import yaml

from contextpilot.cli import sweep
from contextpilot.cli.main import main

LR = "actor_rollout_ref.actor.optim.lr"


def test_a_job_keeps_its_name_when_the_sweep_grows_and_shares_it_with_no_other():
    small = sweep.expand_sweep(["a.x=1,2", "~gone", "b.x='p/q','p q'"])
    large = sweep.expand_sweep(["b.x='p/q','p q'", "a.x=range(0,3)", "list=[1,2]"])
    assert small[1].overrides == ["a.x=1", "~gone", "b.x='p q'"]
    assert (len({job.name for job in small}), len(large)) == (4, 6)
    assert {job.name for job in small} < {job.name for job in large}
    assert not any("/" in job.name for job in large)


def test_jobs_have_folders_of_their_own_and_share_the_warm_start(capsys):
    os.environ.update(SAVE_DIR="my saved", MONITOR_DIR="${seen}")
    assert main(["train", "-m", f"{LR}=0.1,0.2", "trainer.validation_data_dir=val", "--cfg", "job", "--resolve"]) == 0
    jobs = list(yaml.safe_load_all(capsys.readouterr().out))
    assert [job["actor_rollout_ref"]["actor"]["optim"]["lr"] for job in jobs] == [0.1, 0.2]
    for job, name in zip(jobs, [job.name for job in sweep.expand_sweep([f"{LR}=0.1,0.2"])], strict=True):
        assert job["trainer"]["default_local_dir"] == f"my saved/{name}"
        assert job["paths"]["monitor_dir"] == f"${{seen}}/{name}"
        assert job["trainer"]["validation_data_dir"] == f"val/{name}"
        assert job["actor_rollout_ref"]["model"]["path"] == "my saved/sft/final"


def test_a_failed_job_does_not_stop_the_next_and_fails_the_sweep(capsys, monkeypatch):
    commands = []
    monkeypatch.setattr(sweep, "_run_process", lambda command: commands.append(command) or 2 * (len(commands) == 1))
    assert main(["sft", "--multirun", "optim.lr=0.1,0.2"]) == 2
    assert [command[3:5] for command in commands] == [["sft", "optim.lr=0.1"], ["sft", "optim.lr=0.2"]]
    assert "1 of 2 jobs failed: lr=0.1-" in capsys.readouterr().err


def test_a_stop_signal_ends_the_running_job_and_the_sweep():
    job = [sys.executable, "-c", "import os, time; print(os.getpid(), flush=True); time.sleep(100)"]
    script = f"from contextpilot.cli.sweep import _run_process; _run_process({job!r}); print('next job')"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
        pid = int(process.stdout.readline())
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
        assert process.stdout.read() == ""
    assert not psutil.pid_exists(pid)


@pytest.fixture
def recipes(tmp_path):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/mine.yaml").write_text("# @package _global_\ncontextpilot: {limits: {turns: 7}}\n")
    (tmp_path / "recipe/broken.yaml").write_text("a: 1\nb: [\n")
    (tmp_path / "recipe/quickstart.yaml").write_text("{}")
    return str(tmp_path)


@pytest.mark.parametrize("command", ["train", "eval", "filter"])
def test_a_custom_recipe_and_a_plus_before_a_key_that_exists(capsys, recipes, command):
    assert main([command, "--config-dir", recipes, "recipe=mine", "+contextpilot.rollout.seed=5", "--cfg", "job"]) == 0
    settings = yaml.safe_load(capsys.readouterr().out)["contextpilot"]
    assert (settings["limits"]["turns"], settings["rollout"]["seed"]) == (7, 5)


def test_verls_keys_in_a_recipe_set_ours_and_lose_to_a_variable_or_an_override(capsys, recipes, tmp_path):
    rollout = "actor_rollout_ref: {rollout: {n: 3, temperature: 0.3, top_p: 0.5}}"
    (tmp_path / "recipe/verls.yaml").write_text(f"# @package _global_\n{rollout}\n")
    os.environ["ROLLOUT_TOP_P"] = "0.9"
    arguments = ["--config-dir", recipes, "recipe=verls", "contextpilot.rollout.initial=4", "--cfg", "job", "--resolve"]
    assert main(["train", *arguments]) == 0
    config = yaml.safe_load(capsys.readouterr().out)
    ours, verls = config["contextpilot"], config["actor_rollout_ref"]["rollout"]
    assert (ours["sampling"]["temperature"], ours["sampling"]["top_p"], ours["rollout"]["initial"]) == (0.3, 0.9, 4)
    assert (verls["temperature"], verls["top_p"], verls["n"]) == (0.3, 0.9, 4)


@pytest.mark.parametrize(
    ("folder", "recipe", "words"),
    [("", "broken", "broken.yaml is not valid YAML"), ("", "quickstart", "Rename it"), ("/no", "mine", "not exist")],
)
def test_a_bad_config_folder(capsys, recipes, folder, recipe, words):
    assert main(["sft", "--config-dir", recipes + folder, f"recipe={recipe}", "--cfg", "job"]) == 2
    assert words in capsys.readouterr().err
