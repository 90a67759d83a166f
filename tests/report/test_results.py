"""What the page of a results folder or of a trial holds."""

import json
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from tests.batch.rig import PASSES, selected
from tests.report.runs import Report
from tests.support.openai_server import OpenAIServer, sampled
from tests.support.scripted import call


def in_band(system):
    least, most = system["band"]
    return [task["id"] for task in system["tasks"] if task["counted"] and least <= task["passed"] <= most]


def test_the_band_and_the_tasks_are_those_of_the_last_selection(rig):
    rig.filter()
    index = Report("results", ".").index
    (system,), (score,) = index["systems"], index["scores"]
    assert (system["band"], in_band(system), score["accuracies"][0]["value"]) == ([1, 3], selected(), 0.5)
    rig.score("results", N_TRIALS=3, MIN_SOLVED=2, MAX_SOLVED=9)
    (system,) = Report("results", ".").index["systems"]
    assert (system["band"], in_band(system)) == ([2, 3], selected())
    Path("ids.txt").write_text("once\nnever\n")
    rig.filter(INSTANCES_FILE="ids.txt")
    (system,) = Report("results", ".").index["systems"]
    assert (in_band(system), len(system["tasks"])) == (selected(), len(PASSES))


def test_a_sample_still_counts_every_trial_and_damaged_records_are_skipped(rig):
    rig.filter()
    damaged = ["always/trial_1.json", "run.json", "summary.csv"]
    for name in damaged:
        Path("results", name).write_text("{")
    Path("results/never/trial_0.json").write_bytes(Path("results/once/trial_0.json").read_bytes())
    report = Report("results", ".", "--megabytes", 0.003)
    assert report.damaged == sorted([*damaged, "never/trial_0.json"])
    (system,) = report.index["systems"]
    assert {task["id"]: task["passed"] for task in system["tasks"]} == PASSES | {"always": 3}
    assert (system["band"], system["trials"], system["finished"]) == (None, 4, False)
    assert f"a sample of {len(report.trees)} of the 18" in report.index["notes"][0]


def test_a_damaged_list_of_tasks_is_named_and_the_trials_still_open(rig):
    rig.filter()
    Path("results/run.tasks.jsonl").write_text("{")
    report = Report("results", ".")
    assert (report.damaged, len(report.trees)) == (["run.tasks.jsonl"], 4 * len(PASSES))


@pytest.mark.parametrize(("name", "pattern"), [("filter", "*/trial_*"), ("evaluation", "**/trial_*")])
def test_a_folder_of_the_release_opens_whole(tmp_path, name, pattern):
    folder = Path(__file__).parents[1] / "released" / name
    report, files = Report(folder, tmp_path), {str(path.relative_to(folder)) for path in folder.glob(pattern)}
    assert (report.damaged, report.index["notes"]) == ([], [])
    assert {tree["file"] for tree in report.trees} == files != set()


def test_trials_of_a_token_policy_keep_their_tokenizer_through_a_merge(rig, byte_tokenizer_folder):
    tokenizer = Tokenizer.from_file(str(byte_tokenizer_folder / "tokenizer.json"))
    reply = sampled(tokenizer.encode(call("finish", answer="B") + "<|im_end|>").ids)
    with OpenAIServer(lambda _: reply) as server:
        policy = {"POLICY_BASE_URL": server.url, "POLICY_API": "tokens", "N_TRIALS": 1}
        template = f"contextpilot.template.file={Path(__file__).parents[2] / 'configs/chat_template.jinja'}"
        rig.run("eval", "tasks.jsonl", template, "contextpilot.evaluation.baseline=true", **policy)
    agent, baseline = (report := Report("results", ".")).index["systems"]
    assert (agent["kind"], agent["band"], baseline["name"]) == ("evaluation", None, "baseline")
    assert len(report.trees) > len(PASSES) and all("prompts" in tree for tree in report.trees)
    (score,), overall = report.index["scores"], json.loads(Path("results/evaluation.json").read_text())["overall"]
    assert score["accuracies"] == [overall[name]["accuracy"] for name in ("agent", "baseline")]
    assert score["differences"] == [overall["difference"] | {"paired": len(PASSES)}]

    rig.score("results", "--out", "merged")
    (tree,) = Report("merged/once/trial_0.json", ".").trees
    stored = json.loads(Path("merged/once/trial_0.json").read_text())["tree"]["nodes"][0]
    assert (tree["prompts"][0][0][2], tree["thresholds"]) == (stored["prompt"][0]["new"], [24000, 26000])
