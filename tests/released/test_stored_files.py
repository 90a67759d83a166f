"""What the release stored opens whole, and its runs resume."""

import json
import shutil
import zlib
from pathlib import Path

import pytest

from contextpilot.batch.results import Results, read_trials
from contextpilot.identity import WORD_FALLBACK
from contextpilot.rollout.branching import choose_branches
from contextpilot.rollout.credit import assign_credit
from contextpilot.rollout.reward import reward_parts
from contextpilot.rollout.tree import Tree
from contextpilot.settings import RewardSettings, RolloutSettings
from tests.batch.rig import Rig, Script, selected, snapshot, summary
from tests.support.openai_server import OpenAIServer, tool_call

RELEASED = Path(__file__).parent


@pytest.fixture
def rig(tmp_path, monkeypatch, capsys):
    """The release's commands, on a copy of its files."""
    for name in ("filter", "evaluation", "model"):
        shutil.copytree(RELEASED / name, tmp_path / name)
    for name in ("tasks.jsonl", "squad.json"):
        shutil.copy(RELEASED / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    with OpenAIServer(lambda request: "Nobody") as server, OpenAIServer() as judge:
        variables = {"POLICY_BASE_URL": server.url, "POLICY_MODEL": server.model, "TOKENIZER_PATH": "model"}
        variables |= {"OPENAI_BASE_URL": judge.url, "OPENAI_MODEL": judge.model, "TRAIN_INDEX": "tasks.jsonl"}
        yield Rig(Script(), server, variables | {"RESULTS_DIR": "filter", "N_TRIALS": 2}, capsys)


def evaluate(rig, **variables):
    variables = {"RESULTS_DIR": "evaluation", "N_TRIALS": 1, "CONTEXTPILOT_GRADER": "exact"} | variables
    return rig.run("eval", "squad.json", "--baseline", "contextpilot.agent.gating=false", **variables)


def as_read(stored, loaded):
    """The loaded values of the stored fields alone, so that fields may be added."""
    if isinstance(stored, dict):
        return {key: as_read(value, loaded[key]) for key, value in stored.items()}
    if isinstance(stored, list):
        return [as_read(*pair) for pair in zip(stored, loaded, strict=True)]
    return loaded


def test_a_tree_opens_whole():
    tree, stored = Tree.load(RELEASED / "tree.json"), json.loads((RELEASED / "tree.json").read_text())
    assert as_read(stored, tree.model_dump(mode="json")) == stored
    assert tree.segments and any(episode.resamples is not None for episode in tree.episodes)
    checksums = [zlib.crc32(json.dumps(tree.prompt_ids(node.id)).encode()) for node in tree.nodes]
    assert checksums == json.loads((RELEASED / "tree_prompts.json").read_text())


def test_the_default_method_gives_a_tree_the_releases_rewards_branches_and_advantages():
    tree, settings = Tree.load(RELEASED / "tree.json"), RolloutSettings(initial=2, row_budget=16)
    for episode, reward in tree.rewards().items():
        path = tree.path(tree.episodes[episode].last_node)
        assert sum(reward_parts(path, float(bool(path[-1].correct)), RewardSettings()).values()) == reward
    chosen = [(each.node, each.sensitivity) for each in choose_branches(tree, settings, seed=0)]
    assert chosen == [(episode.resamples, episode.sensitivity) for episode in tree.episodes[2:]]
    assert assign_credit(tree, settings) == tree.segments


@pytest.mark.parametrize(("name", "count"), [("filter", 6), ("evaluation", 1), ("evaluation/baseline", 1)])
def test_a_results_folder_opens_whole(name, count):
    results, trials = Results.open(RELEASED / name), list(read_trials(RELEASED / name))
    assert len(trials) == count
    for trial in trials:
        stored = json.loads(results.path(trial.instance_id, trial.trial_idx).read_text())
        assert as_read(stored, trial.model_dump(mode="json")) == stored


def test_a_filter_reruns_no_trial_and_keeps_its_verdicts(rig):
    trials, names = snapshot("filter", "trial_*"), snapshot("filter").keys()
    rig.run("filter")
    assert not rig.server.requests and snapshot("filter", "trial_*") == trials
    assert summary("filter") == summary(RELEASED / "filter")
    assert selected("filter/selected.parquet") == ["plain"]
    assert [name for name in snapshot("filter").keys() - names if not name.startswith(".")] == []


def test_a_filter_goes_on_without_the_word_fallback_on_every_resume(rig):
    turns = (
        tool_call("buildIndex"),
        tool_call("searchEngine", keyword="lantern ferry"),
        tool_call("finish", answer="B"),
    )
    rig.server.respond = lambda request: turns[request.turn]

    def hits(folder, trial_idx):
        search = Results.open(Path(folder)).trial("plain", trial_idx).tree.nodes[1]
        return len(json.loads(search.results[0])["retrieved_chunks"])

    for trials in (3, 4):
        assert "word_fallback=false" in rig.run("filter", N_TRIALS=trials).out
        assert hits("filter", trials - 1) == 0
    assert "word_fallback" not in rig.run("filter", RESULTS_DIR="new").out
    assert hits("new", 0) == 1
    assert (
        "word_fallback (was true, is false)"
        in rig.run("filter", f"{WORD_FALLBACK}=false", RESULTS_DIR="new", code=2).err
    )


def test_an_evaluation_reruns_no_trial(rig):
    names = snapshot("evaluation").keys()
    evaluate(rig)
    assert not rig.server.requests and summary("evaluation") == summary(RELEASED / "evaluation")
    assert [name for name in snapshot("evaluation").keys() - names if not Path(name).name.startswith(".")] == []


def test_regrading_corrects_a_spelling_of_a_letter(rig):
    before = snapshot("filter")
    out = rig.run("score", "filter", "--regrade", "--out", "regraded").out
    assert "Graded 6 answers; 1 verdicts changed." in out and snapshot("filter") == before
    assert selected("regraded/selected.parquet") == ["spelling", "plain"]


def test_regrading_takes_the_other_gold_answers_from_the_task_file(rig):
    def passes(folder, task_file):
        outcome = rig.score(
            "evaluation", "--regrade", "--out", folder, CONTEXTPILOT_GRADER="exact", EVAL_FILE=task_file
        )
        return summary(folder)[1][2], "Grading by the stored answers" in outcome.out + outcome.err

    assert passes("with", "squad.json") == ("1", False)
    assert passes("without", "absent.json") == ("0", True)
    rig.score("with", "--regrade", "--out", "again", CONTEXTPILOT_GRADER="exact", EVAL_FILE="absent.json")
    assert summary("again") == summary("with")


def test_the_released_selection_is_replaced_as_the_filters_own(rig):
    rig.run("score", "filter", MIN_SOLVED=0)
    assert selected("filter/selected.parquet") == ["spelling", "plain"] and not list(Path().rglob("*.backup-*"))


def test_a_users_file_in_place_of_the_released_selection_is_kept(rig):
    record = json.loads(Path("filter/run.json").read_text())
    record["settings"]["contextpilot.filter.output_index"] = str(Path("val.jsonl").absolute())
    Path("filter/run.json").write_text(json.dumps(record))
    mine = json.dumps({"id": "plain", "question": "Mine?", "answer": "A", "document": "Mine."})
    Path("val.jsonl").write_text(mine)
    rig.run("filter", OUTPUT_INDEX="val.jsonl")
    assert Path("val.jsonl.backup-1").read_text() == mine and selected("val.jsonl") == ["plain"]
