from pathlib import Path

import pytest

from tests.batch.rig import PASSES, row, selected, snapshot, summary, trial_file, with_passes, write_tasks
from tests.support.openai_server import SERVER_ERROR, OpenAIServer, honest_judge, judged_case

ONE_TRY = "contextpilot.retry.attempts=1"


def shard(rig, folder, *ids, **options):
    Path("ids.txt").write_text("\n".join(ids))
    rig.filter(INSTANCES_FILE="ids.txt", RESULTS_DIR=folder, **options)


@pytest.fixture
def judge(rig):
    write_tasks([row(task_id, passes, answer="Paris") for task_id, passes in PASSES.items()])
    with OpenAIServer(honest_judge) as server:
        server.variables = {"OPENAI_BASE_URL": server.url, "OPENAI_MODEL": server.model}
        yield server


def test_two_shards_merged_equal_one_run(rig):
    write_tasks(with_passes(PASSES | {"ONCE": 3}))
    band = {"N_TRIALS": 3, "MIN_SOLVED": 2}
    rig.filter(**band)
    shard(rig, "a", "always", "once", "twice", OUTPUT_INDEX="a.parquet", **band)
    shard(rig, "b", "never", "thrice", "ONCE", **band)
    before, asked = (snapshot("a"), snapshot("b"), Path("a.parquet").read_bytes()), len(rig.server.requests)
    out = rig.score("a", "--out", "merged", "b").out
    assert out.splitlines()[-1] == "=== inference done: results=merged selected=merged/selected.parquet ==="
    for pattern in ("trial_*.json", "summary.csv", "selected.parquet", "run.json"):
        assert snapshot("merged", pattern) == snapshot("results", pattern) != {}
    assert (snapshot("a"), snapshot("b"), Path("a.parquet").read_bytes()) == before
    assert len(rig.server.requests) == asked
    assert not rig.filter(RESULTS_DIR="merged", **band).played


def test_a_trial_in_two_folders_counts_once_and_a_verdict_beats_an_error(rig):
    rig.script.fail(("twice", 0))
    shard(rig, "a", "once", "twice", code=3)
    rig.script.fail(("twice", 1))
    shard(rig, "b", "twice", code=3)
    out = rig.score("a", "b", "--out", "merged").out
    assert summary("merged")[1:] == [["once", "4", "1", "3", "0.25"], ["twice", "4", "2", "2", "0.5"]]
    assert "2 trials are completed in several folders" in out and "no folder has them: 'never'" in out


def test_merging_into_a_shard_keeps_its_tasks_and_works_from_another_folder(rig, monkeypatch):
    shard(rig, "a", "once")
    shard(rig, "b", "twice")
    monkeypatch.chdir("a")
    rig.score(".", "--out", "../b")
    assert selected("../b/selected.parquet") == ["once", "twice"]


def test_an_open_task_may_join_a_run_of_letters_with_the_grader_that_it_needs(rig):
    write_tasks([row("once", 1)])
    rig.filter()
    write_tasks([row("once", 1), row("open", 2, answer="Paris")])
    assert {task_id for task_id, _ in rig.filter(CONTEXTPILOT_GRADER="exact").played} == {"open"}


def test_folders_that_do_not_belong_together_are_refused(rig):
    shard(rig, "a", "once")
    shard(rig, "hotter", "twice", TEMPERATURE=1.5)
    shard(rig, "fewer", "twice", N_TRIALS=2)
    assert "temperature (was 1.0, is 1.5)" in rig.score("a", "hotter", "--out", "merged", code=2).err
    assert "another run" in rig.score("a", "--out", "hotter", code=2).err
    assert "Set N_TRIALS" in rig.score("a", "fewer", "--out", "merged", code=2).err
    assert "--out" in rig.score("a", "fewer", code=2).err
    assert "not a results folder" in rig.score("absent", code=2).err
    write_tasks([row("once", 1, answer="A")])
    shard(rig, "edited", "once")
    assert "different tasks as 'once'" in rig.score("a", "edited", "--out", "merged", code=2).err
    assert "have changed since their trials ran: 'once'" in rig.score("a", code=2).err
    assert not Path("merged").exists()


def test_another_band_rewrites_the_selection_alone(rig):
    rig.filter(OUTPUT_INDEX="kept.jsonl")
    trials = snapshot(pattern="trial_*")
    rig.score("results", MIN_SOLVED=0, MAX_SOLVED=1)
    assert selected("kept.jsonl") == ["never", "once"]
    assert "No task could be selected" in rig.score("results", "contextpilot.filter.min_solved=2", code=2).err
    assert "5 of the tasks are undecided" in rig.score(code=3, RESULTS_DIR="results", N_TRIALS=5).out
    assert snapshot(pattern="trial_*") == trials


def test_regrading_goes_to_another_folder(rig, judge):
    rig.filter(CONTEXTPILOT_GRADER="exact")
    before = snapshot()
    assert "--out" in rig.score("results", "--regrade", code=2, **judge.variables).err
    judge.respond = lambda request: rf"\boxed{{{judged_case(request)[2] == 'C'}}}"
    out = rig.score("results", "--regrade", "--out", "judged", **judge.variables).out
    assert "Graded 20 answers; 20 verdicts changed." in out
    assert [line[2] for line in summary("judged")[1:]] == ["4", "3", "2", "1", "0"]
    trial = trial_file("never", 0, "judged")
    assert (trial["solved"], trial["reward"], trial["tree"]["nodes"][-1]["reward"]) == (True, 1.0, 1.0)
    assert snapshot() == before
    assert "grader" in rig.score("results", "judged", "--out", "mixed", code=2).err


def test_answers_that_lacked_a_verdict_are_finished_in_place(rig, judge):
    rig.filter(RESULTS_DIR="unbroken", **judge.variables)
    judge.respond = lambda request: SERVER_ERROR if '"thrice"' in judged_case(request)[0] else honest_judge(request)
    rig.filter(code=3, **judge.variables)
    assert (trial_file("thrice", 0)["status"], trial_file("thrice", 0)["answer"]) == ("error", "Paris")
    rig.score("results", "--regrade", ONE_TRY, code=3, **judge.variables)

    judge.respond = honest_judge
    rig.server.requests.clear()
    assert "Graded 4 answers" in rig.score("results", "--regrade", **judge.variables).out
    assert snapshot(pattern="trial_*") == snapshot("unbroken", "trial_*") and not rig.server.requests
    assert selected() == ["once", "twice", "thrice"]
