import json
import os
import sys
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from contextpilot.batch.results import read_trials
from contextpilot.locking import locked
from tests.batch.rig import PASSES, row, selected, summary, trial_file, with_passes, write_tasks
from tests.support.commands import files_holding
from tests.support.openai_server import error


def test_the_middle_band_is_selected_and_reported(rig):
    outcome = rig.filter(OUTPUT_INDEX="out/kept.parquet")
    assert selected("out/kept.parquet") == ["once", "twice", "thrice"]
    assert pq.read_table("out/kept.parquet").to_pylist() == with_passes(PASSES)[1:4]
    assert summary() == [
        ["instance_id", "n_completed", "n_pass", "n_fail", "pass_rate"],
        ["never", "4", "0", "4", "0.0"],
        ["once", "4", "1", "3", "0.25"],
        ["twice", "4", "2", "2", "0.5"],
        ["thrice", "4", "3", "1", "0.75"],
        ["always", "4", "4", "0", "1.0"],
    ]
    lines = outcome.out.splitlines()
    assert lines[-1] == "=== inference done: results=results selected=out/kept.parquet ==="
    assert [line.split()[:3] for line in lines[-7:-5]] == [["0/4", "1", "#" * 40], ["1/4", "1", "selected"]]
    assert "20/20 trials: 10 solved, 0 errors" in outcome.out and "\x1b" not in outcome.out
    assert {request.body["temperature"] for request in rig.server.requests if not request.is_probe} == {1.0}

    right, wrong = trial_file("once", 0), trial_file("once", 1)
    names = ("format", "instance_id", "trial_idx", "status", "solved", "reward", "answer")
    assert [right[name] for name in names] == ["contextpilot.trial/1", "once", 0, "completed", True, 1.0, "B"]
    assert [wrong[name] for name in names[2:]] == [1, "completed", False, 0.0, "C"]
    calls = [[node.message.calls[0].name for node in trial.tree.nodes] for trial in read_trials(Path("results"))]
    assert calls == [["buildIndex", "finish"]] * 20
    assert {path.name for path in Path("results").iterdir() if path.is_dir()} == set(PASSES)


def test_an_empty_selection_replaces_an_earlier_one_and_is_said(rig):
    rig.filter()
    Path("ids.txt").write_text("# The two ends\nalways\nnever\n")
    assert "The selection is empty" in rig.filter(INSTANCES_FILE="ids.txt").out
    assert pq.read_table("results/selected.parquet").num_rows == 0
    assert [line[0] for line in summary()[1:]] == ["never", "always"]


def test_a_repeated_row_is_tried_once_and_an_empty_id_list_is_all(rig):
    write_tasks([row("a", 1), row("a", 1), row("b", 0)])
    Path("ids.txt").write_text("# none\n")
    assert len(rig.filter(INSTANCES_FILE="ids.txt", N_TRIALS=2).played) == 4
    assert selected() == ["a", "a"]


def test_a_terminal_gets_a_bar(rig, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = rig.filter(TERM="xterm").out
    assert "━" in out and "10 solved" in out and "left" not in out
    assert out.splitlines()[-1].startswith("=== inference done")


def test_the_preflight_lists_every_problem_and_writes_nothing(rig):
    write_tasks([row("open", 1, answer="Paris"), row("long", 1, answer="A" + " " * 30000), {"prompt": []}])
    rig.server.key = "the-right-key"
    variables = {"N_TRIALS": 1, "OUTPUT_INDEX": "./tasks.jsonl", "TEMPERATURE": -1}
    err = rig.filter(code=2, PREFLIGHT_ONLY=1, **variables).err
    for cause in ("N_TRIALS=1", "OUTPUT_INDEX", "(TEMPERATURE)", "row 3", "no judge", "row 2: the question", "401"):
        assert cause in err
    assert os.listdir() == ["tasks.jsonl"]


def test_a_preflight_that_passes_plays_nothing(rig):
    outcome = rig.filter(PREFLIGHT_ONLY=1)
    assert "The checks pass" in outcome.out
    assert (outcome.played, os.listdir()) == ([], ["tasks.jsonl"])


def test_mistakes_in_what_names_the_files(rig):
    Path("ids.txt").write_text("once\nOnce\nthird\n")
    os.link("tasks.jsonl", "twin.jsonl")
    err = rig.filter(code=2, INSTANCES_FILE="ids.txt", OUTPUT_INDEX="twin.jsonl", RESULTS_DIR="ids.txt/results").err
    assert "match no task: 'Once', 'third'" in err and "would overwrite" in err and "Cannot create the results" in err
    assert "own files" in rig.filter(code=2, OUTPUT_INDEX="results/run.json").err
    assert "own files" in rig.filter(code=2, TRAIN_INDEX="summary.csv", RESULTS_DIR=".").err
    assert "must end in" in rig.filter(code=2, OUTPUT_INDEX="kept.txt").err
    assert "Set TRAIN_INDEX" in rig.filter(code=2, TRAIN_INDEX=None).err


def test_two_runs_cannot_share_a_folder(rig):
    Path("results").mkdir()
    with locked(Path("results"), "RESULTS_DIR"):
        outcome = rig.filter(code=2)
    assert "Another run is using results" in outcome.err and not outcome.played


def test_an_env_file_stands_between_the_environment_and_dot_env(rig):
    Path(".env").write_text("N_CONCURRENT=7\nN_TRIALS=7\nPOLICY_API_KEY=sk-secret\n")
    lines = ("N_TRIALS=6", "MIN_SOLVED=6", "MAX_SOLVED=6", "SCAFFOLD=x", "BACKEND=vllm", "N_TRAILS=2", "HF_HOME=/hf")
    Path("node.env").write_text("\n".join(lines))
    arguments = ("--cfg", "job", "node.env", "--resolve", "contextpilot.filter.max_solved=4")
    outcome = rig.filter(*arguments, MIN_SOLVED=2, MAX_SOLVED=2, ENV_FILE="", ROLLOUT_TEMPERATURE=0.3)
    settings = yaml.safe_load(outcome.out)["contextpilot"]
    assert (settings["batch"]["concurrency"], settings["batch"]["trials"]) == (7, 6)
    assert (settings["filter"]["min_solved"], settings["filter"]["max_solved"]) == (2, 4)
    assert settings["sampling"]["temperature"] == 1.0 and "sk-secret" not in outcome.out
    assert [line.split()[1] for line in outcome.err.splitlines()] == ["SCAFFOLD", "BACKEND", "N_TRAILS"]
    assert "Did you mean N_TRIALS?" in outcome.err
    assert "absent.env" in rig.filter("absent.env", code=2).err


def test_no_key_reaches_a_file_or_the_log(rig):
    key = rig.server.key = "sk-very-secret"
    rig.script.intercept = lambda task_id, _: error(500, f"No luck with {key}") if task_id == "once" else None
    outcome = rig.filter(code=3, POLICY_API_KEY=key)
    assert "No luck with ***" in json.dumps(trial_file("once", 0)["error"])
    assert key not in outcome.out + outcome.err and not files_holding(key, Path())
