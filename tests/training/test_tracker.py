"""verl's real tracker and a real offline wandb, read back from its files."""

import os
import sys
from contextlib import contextmanager
from unittest import mock

import pytest
import wandb
from verl.utils.tracking import Tracking

from contextpilot.messages import Message, ToolCall
from contextpilot.rollout.metrics import summarize
from contextpilot.rollout.tree import Tree, Turn
from contextpilot.training.checkpoints.store import publish, read_manifest, staged
from contextpilot.training.cluster.process import prepare_process
from contextpilot.training.tracker import SAMPLES, STEP, Tracker
from tests.support.wandb_log import launches


def query(answer):
    message = Message("assistant", calls=(ToolCall("finish", {"answer": answer}),))
    last = Turn(message=message, stop_reason="finished", answer=answer, correct=False, reward=0)
    return summarize(Tree(task_id="7", question="Who?", truth="Ada").with_episode([last]))


def checkpoint(folder, step, run_id):
    staged(folder, step).mkdir(parents=True)
    return publish(folder, step, None, {}, run_id)


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train"])

    @contextmanager
    def launched(resumed=None):
        with mock.patch.dict(os.environ):
            prepare_process("cpu", tmp_path, local=True)
            tracker = Tracker(tmp_path / "saved", resumed)
            tracking = Tracking("project", "experiment", ["wandb"])
            try:
                tracker.join(tracking)
                tracker.join(tracking)
                yield tracker, tracking
            finally:
                tracking.finish()
                wandb.teardown()

    return launched


def test_a_resumed_run_goes_on_with_its_curves_and_keeps_the_steps_that_it_does_again(launch, tmp_path):
    with launch() as (tracker, tracking):
        tracker.add_samples("val", [query("<b>Bo</b> \ud83d é")])
        tracking.log({"val/accuracy": 0.25}, step=0)
        for step in (1, 2, 3):
            tracker.add_samples("rollout", [query(f"{step}.{place}") for place in range(SAMPLES + 1)])
            tracking.log({"rollout/reward": step / 10}, step=step)
        saved = checkpoint(tmp_path / "saved", 1, tracker.run_id)
    with launch(saved) as (_, tracking):
        for step in (2, 3, 4):
            tracking.log({"rollout/reward": step}, step=step)

    first, second = launches(tmp_path)
    assert first.run.run_id == second.run.run_id == read_manifest(saved)["wandb_run"]
    assert (first.run.resume, second.run.resume) == (False, True)  # What makes `wandb sync` append.
    assert first.curve("rollout/reward") == [(1, 0.1), (2, 0.2), (3, 0.3)]
    assert second.curve("rollout/reward") == [(2, 2), (3, 3), (4, 4)]
    # wandb numbers the rows itself. Online, it would drop one that we numbered below the last.
    assert [row["_step"] for row in second.rows] == [0, 1, 2]
    for each in (first, second):
        assert ("*", STEP) in [(metric.glob_name, metric.step_metric) for metric in each.of_kind("metric")]

    tables = first.tables("rollout/samples")
    assert {step: len(rows) for step, rows in tables.items()} == {1: SAMPLES, 2: SAMPLES, 3: SAMPLES}
    assert tables[2][1] == {
        **{"step": 2, "task_id": "7", "question": "Who?", "truth": "Ada", "answer": "2.1", "reward": 0},
        **{"stop_reason": "finished", "transcript": 'finish {"answer": "2.1"}'},
    }
    assert {step: rows[0]["answer"] for step, rows in first.tables("val/samples").items()} == {0: "<b>Bo</b> \ud83d é"}
    staged_tables = [entry.local_path for each in first.of_kind("artifact") for entry in each.manifest.contents]
    assert len(staged_tables) == 4 and all(path.startswith(str(tmp_path)) for path in staged_tables)


def test_wandb_resumes_a_run_only_if_the_checkpoint_is_its_own(tmp_path):
    def told(resumed, **variables):
        with mock.patch.dict(os.environ, variables, clear=True):
            Tracker(tmp_path / "saved", resumed)
            return os.environ.get("WANDB_RUN_ID"), os.environ.get("WANDB_RESUME")

    own = checkpoint(tmp_path / "saved", 1, "earlier")
    assert told(own) == ("earlier", "allow")
    assert told(own, WANDB_RUN_ID="mine", WANDB_RESUME="must") == ("mine", "must")
    assert told(own, WANDB_RESUME_FROM="earlier?_step=1") == (None, None)
    assert told(None, WANDB_RUN_ID="mine") == ("mine", None)
    foreign, older = checkpoint(tmp_path / "other", 1, "earlier"), checkpoint(tmp_path / "saved", 2, None)
    assert len({"earlier", *(told(resumed)[0] for resumed in (None, None, foreign, older))} - {None}) == 5


def test_without_wandb_the_other_back_ends_get_the_plain_metrics(tmp_path, capsys):
    tracker, tracking = Tracker(tmp_path, None), Tracking("project", "experiment", ["console"])
    tracker.join(tracking)
    tracker.add_samples("rollout", [query("Bo")])
    tracking.log({"rollout/reward": 0.5}, step=3)
    assert capsys.readouterr().out.strip() == "step:3 - rollout/reward:0.5"


def test_a_disabled_wandb_takes_it_all_and_writes_no_run(launch, tmp_path):
    os.environ["WANDB_MODE"] = "disabled"
    with launch() as (tracker, tracking):
        tracker.add_samples("rollout", [query("Bo")])
        tracking.log({"rollout/reward": 0.5}, step=1)
        assert isinstance(tracker.run_id, str)
    assert launches(tmp_path) == []
