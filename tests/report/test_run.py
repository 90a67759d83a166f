"""What the page of a run or of a tree holds."""

import json
import random
import shutil
from itertools import pairwise

import pytest
from tokenizers import Tokenizer, models

from contextpilot.cli.main import main
from contextpilot.report.metadata import RunMetadata, metadata_path, write_metadata
from contextpilot.report.sampling import spread_out
from tests.report.runs import EXPERIMENT, Report, change, tree_file
from tests.support.episodes import make_settings
from tests.support.serving import KEY
from tests.support.tokenizers import renderer_for


def line(step, reward, experiment="a"):
    return json.dumps({"format": "contextpilot.metrics/1", "experiment": experiment, "step": step, "reward": reward})


def test_the_last_of_a_repeated_step_wins_and_experiments_stay_apart(tmp_path, capsys):
    lines = [line(1, 0.1), line(2, 0.2), line(3, float("nan")), line(1, 0.9, "b"), "[]", line(4, 0)[:40] + line(2, 0.5)]
    (tmp_path / "metrics.jsonl").write_text("\n".join([*lines, line(3, 0.7)[:-3]]))
    report = Report(tmp_path, tmp_path)
    assert {each["name"]: each["training"] for each in report.index["experiments"]} == {
        "a": {"steps": [1, 2, 3], "metrics": [["reward", [0.1, 0.5, "NaN"]]]},
        "b": {"steps": [1], "metrics": [["reward", [0.9]]]},
    }
    assert (report.index["latest"], report.damaged) == (0, ["metrics.jsonl, line 5", "metrics.jsonl, line 6"])
    out = capsys.readouterr().out
    assert "last line of metrics.jsonl is not finished" in out and "a went back to step 2" in out


def test_validation_curves_start_before_training(monitor, tmp_path):
    (experiment,) = Report(monitor, tmp_path).index["experiments"]
    logs = [json.loads(path.read_text()) for path in sorted((monitor / "valid_logs").iterdir())]
    assert (experiment["name"], experiment["validation"]["steps"]) == (EXPERIMENT, [0, 3])
    assert dict(experiment["validation"]["metrics"])["val/peak_tokens"] == [log["peak_tokens"] for log in logs]


def test_validation_trees_are_found_where_the_run_put_them(monitor, tmp_path):
    elsewhere = (monitor / "validation_data").rename(tmp_path / "elsewhere")
    change(metadata_path(monitor, EXPERIMENT), validation_dir=str(elsewhere))
    assert len(Report(monitor, tmp_path).trees) == 5


DAMAGE = {
    "a later format": lambda tree: tree.update(format="contextpilot.tree/2"),
    "no turn": lambda tree: tree.update(nodes=[]),
    "a cycle": lambda tree: tree["nodes"][0].update(parent=1),
    "a span past the end": lambda tree: tree["nodes"][1]["prompt"][0].update(stop=10**9),
    "a negative id": lambda tree: tree["nodes"][0].update(output=[-1]),
    "a word for a number": lambda tree: tree["nodes"][0].update(tokens_before="many"),
    "a lost episode": lambda tree: tree["episodes"][0].update(last_node=10**6),
    "a branch of itself": lambda tree: tree["episodes"][0].update(resamples=0),
    "a lost segment": lambda tree: tree["segments"][0].update(node=10**6),
}


def test_damaged_files_are_named_and_skipped(monitor, tmp_path, capsys):
    whole, contents = tree_file(monitor, 1).read_bytes(), [b"", b"\xff{}", b"[{}"]
    for damage in DAMAGE.values():
        damage(tree := json.loads(whole))
        contents.append(json.dumps(tree).encode())
    names = {f"trajectories/x_step_1_query_{n}.json": content for n, content in enumerate([*contents, whole[:999]])}
    names |= {"trajectories/stray.json": whole, "valid_logs/x_step_1.json": b"{}", "experiments/x.json": b"{}"}
    for name, content in names.items():
        (monitor / name).write_bytes(content)
    report = Report(monitor, tmp_path)
    assert (report.damaged, len(report.trees)) == (sorted(names), 5)
    assert capsys.readouterr().err.count("Skipped: ") == len(names)


def test_a_sample_spans_the_steps_and_a_cut_file_outside_it_is_still_named(monitor, tmp_path):
    shutil.rmtree(monitor / "validation_data")
    for step in range(2, 42):
        shutil.copy(tree_file(monitor, 1), tree_file(monitor, step))
    tree_file(monitor, 2).write_text('{"nodes": [')
    report = Report(monitor, tmp_path, "--megabytes", 0.1)
    steps = [tree["step"] for tree in report.index["experiments"][0]["trees"] if "part" in tree]
    assert {1, 21, 41} <= set(steps) and len(steps) < 20 and len(report.damaged) == 1
    assert f"a sample of {len(steps)} of the 40 trees" in report.index["notes"][0]


@pytest.mark.parametrize("seed", range(5))
def test_every_start_of_the_sampling_order_is_spread(seed):
    size = random.Random(seed).randrange(2, 200)
    order = spread_out(range(size))
    assert sorted(order) == list(range(size))
    for taken in range(2, size):
        indices = sorted(order[:taken])
        assert max(b - a for a, b in pairwise(indices)) <= 2 * size / (taken - 1) + 1


def test_an_older_run_takes_its_tokenizer_and_thresholds_from_flags(monitor, tmp_path, byte_tokenizer_folder, capsys):
    recorded = Report(tree_file(monitor, 1), tmp_path).trees
    shutil.rmtree(monitor / "experiments")
    assert {tree["inexact"] for tree in Report(monitor, tmp_path).trees} == {"no tokenizer"}
    assert "--tokenizer" in capsys.readouterr().out
    wrong = Report(monitor, tmp_path, "--tokenizer", byte_tokenizer_folder)
    assert {tree["inexact"] for tree in wrong.trees} == {"wrong tokenizer"}
    renderer_for().tokenizer.backend_tokenizer.save(str(file := tmp_path / "tokenizer.json"))
    flags = ("--tokenizer", file, "--thresholds", *recorded[0]["thresholds"])
    (given,) = Report(tree_file(monitor, 1), tmp_path, *flags).trees
    assert given | {"vocabulary": recorded[0]["vocabulary"]} == recorded[0] and "prompts" in given


def test_a_damaged_tokenizer_is_named_once(monitor, tmp_path):
    (tokenizer,) = monitor.glob("experiments/*.tokenizer")
    tokenizer.write_text("{")
    report = Report(monitor, tmp_path)
    assert report.damaged == [f"experiments/{tokenizer.name}"] and all(tree["inexact"] for tree in report.trees)


def test_no_key_reaches_the_page(monitor, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("POLICY_API_KEY", "lantern")  # Too short to be more than a placeholder.
    tree = json.loads(tree_file(monitor, 1).read_text())
    tree["nodes"][-1]["failure"] = {"service": "judge", "problem": f"http://me:hunter2@judge.invalid refused {KEY}"}
    change(tree_file(monitor, 1), **tree | {"task_id": KEY})
    report = Report(monitor, tmp_path)
    everything = "".join(report.parts.values())
    assert KEY not in everything and "hunter2" not in everything and "***@judge.invalid refused ***" in everything
    assert [(tree["step"], tree["inexact"]) for tree in report.trees if "prompts" not in tree] == [(1, "key")]


def test_a_password_is_also_hidden_as_json_spells_it_and_leaves_the_pages_fields_alone(monitor, tmp_path, monkeypatch):
    password = 'open"sesame\\42'
    monkeypatch.setenv("ES_PASSWORD", password)
    monkeypatch.setenv("DB_PASSWORD", "experiments")
    tree = json.loads(tree_file(monitor, 1).read_text())
    tree["nodes"][0]["results"] = [json.dumps({"content": password})]
    change(tree_file(monitor, 1), **tree)
    report = Report(monitor, tmp_path)
    assert "sesame" not in "".join(report.parts.values()) and report.index["experiments"]
    assert [tree["step"] for tree in report.trees if "prompts" not in tree] == [1]


RELEASED_PAGE = (
    '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n<meta http-equiv="Content-Security-Policy" '
    """content="default-src 'none'; require-trusted-types-for 'script'">\n<title>ContextPilot</title>\n"""
)


def test_an_earlier_report_is_replaced_and_any_other_file_is_set_aside(tmp_path, capsys):
    (tmp_path / "monitor").mkdir()
    (tmp_path / "report.html").write_text(RELEASED_PAGE)
    Report(tmp_path, tmp_path)
    Report(tmp_path, tmp_path)
    assert not list(tmp_path.glob("*.backup-*"))
    users = ["<!doctype html><title>ContextPilot</title>My notes", ""]
    for number, text in enumerate(users, start=1):
        (tmp_path / "report.html").write_text(text)
        Report(tmp_path, tmp_path)
        assert (tmp_path / f"report.html.backup-{number}").read_text() == text
        assert f"report.html.backup-{number}" in "".join(capsys.readouterr())
    (tmp_path / "folder.html").mkdir()
    assert main(["view", str(tmp_path), "--out", str(tmp_path / "folder.html")]) == 2
    assert "is a folder" in capsys.readouterr().err


def test_metadata_replaces_earlier_metadata_and_sets_a_users_file_aside(tmp_path):
    path = metadata_path(tmp_path, "mine")
    path.parent.mkdir()
    path.write_text('{"my": "notes"}')
    for _ in range(2):
        write_metadata(tmp_path, "mine", make_settings(), Tokenizer(models.BPE()))
    assert [each.read_text() for each in path.parent.glob("*.backup-*")] == ['{"my": "notes"}']
    assert RunMetadata.load(path).experiment == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "does not exist"),
        (["."], "holds no run and no results"),
        (["run/monitor/metrics.jsonl"], "is not a whole tree"),
        (["run", "--out", "run/monitor/metrics.jsonl"], "must name an .html file"),
        (["run", "--out", "run/monitor/metrics.jsonl/a.html"], "Cannot create"),
        (["~nobody_here/run"], "does not exist"),
        (["x" * 300], "name too long"),
        (["run", "--out", f"{'x' * 300}.html"], "name too long"),
        (["run", "--tokenizer", "./" + "x" * 300], "xxx"),
        (["run", "--tokenizer", "./absent"], "does not exist"),
        (["run", "--tokenizer", "run/monitor/metrics.jsonl"], "Cannot load a tokenizer"),
        (["run", "--megabytes", "nan"], "above 0"),
        (["run", "--thresholds", "9", "8"], "no lower"),
    ],
)
def test_a_mistake_gets_one_message_and_no_file(monitor, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(["view", *arguments]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.rglob("*.html"))
