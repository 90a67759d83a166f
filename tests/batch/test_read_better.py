"""A stored run goes on when its rows come to read better, and is refused when they were edited."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from contextpilot.batch.results import TaskEntry
from contextpilot.batch.resume import is_edited, outdated_ids
from contextpilot.identity import rl_identity, tasks_read_better
from contextpilot.settings import Settings
from tests.batch.rig import row, snapshot, write_tasks
from tests.support.tasks import read_tasks
from tests.test_identity import rl_config

RELEASED = Path(__file__).parents[1] / "released/read_better"
CHANGED = ["In a list?", "Table?", "Yard?", "In columns?", "Listed?", "Titled?"]


@pytest.fixture
def read(tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "copy")

    def run(name="tasks.csv", old=b"", new=b""):
        (folder / name).write_bytes((RELEASED / name).read_bytes().replace(old, new))
        return [task for name in ("listed.jsonl", "tasks.csv") for task in read_tasks(folder / name, tmp_path)]

    return run


def released_tasks():
    return [
        TaskEntry.model_validate_json(line).task for line in (RELEASED / "run.tasks.jsonl").read_text().splitlines()
    ]


def test_released_tasks_keep_their_ids_and_only_those_that_read_better_are_outdated(read):
    then, now = released_tasks(), read()
    assert [task.id for task in now] == ["lost", *(task.id for task in then[1:])]
    stored = {task.id: task for task in then}
    assert [stored[task_id].question.split("\n")[0] for task_id in outdated_ids(stored, now)] == CHANGED
    assert not any(map(is_edited, then, now))


def test_a_released_checkpoint_knows_its_rows(read):
    saved, now = json.loads((RELEASED / "identity.json").read_text()), read()
    assert tasks_read_better(saved, now) == [task.id for task in now if task.question.split("\n")[0] in CHANGED]
    assert tasks_read_better(saved, read("ports.html", b"12", b"13")) == []


def test_a_new_run_tells_a_better_reading_from_an_edit(read, tmp_path):
    now = read()
    worse = [replace(now[0], question="Garbled?"), *now[1:]]
    saved = rl_identity(rl_config(tmp_path), Settings(), worse)
    assert tasks_read_better(saved, now) == ["lost"]
    edited = read(old=b"Maren", new=b"Ilse")
    assert tasks_read_better(saved, edited) == []
    assert [task.question[:11] for task, other in zip(now, edited, strict=True) if is_edited(task, other)] == [
        "In columns?"
    ]


def test_a_filter_sets_the_old_trials_aside_and_reruns_those_alone(rig):
    write_tasks([row("same", 1), row("better", 1)])
    rig.filter(N_TRIALS=2)
    record = Path("results/run.tasks.jsonl")
    record.write_text(record.read_text().replace('"question":"{\\"id\\": \\"better', '"question":"garbled'))
    before = snapshot("results/better")
    rig.filter(N_TRIALS=2, PREFLIGHT_ONLY=1)
    assert not Path("results/.outdated").exists()
    assert "as they were read then: 'better'." in rig.score("results", "--regrade", "--out", "regraded").out

    outcome = rig.filter(N_TRIALS=2)
    assert sorted(outcome.played) == [("better", 0), ("better", 1)]
    assert "run again: 'better'." in outcome.out + outcome.err
    assert snapshot("results/.outdated/better") == before
    assert rig.filter(N_TRIALS=2).played == []


def test_a_filter_takes_shards_with_named_columns(rig):
    Path("shards").mkdir()
    for name in ("a", "b"):
        question = row(name, 1)["prompt"][0]["content"]
        write_tasks([{"id": name, "Frage": question, "answer": "B", "document": "Text."}], f"shards/{name}.jsonl")
    rig.filter("contextpilot.columns.question=Frage", N_TRIALS=2, TRAIN_INDEX="shards")
    rig.score("results")
    assert [task.id for task in read_tasks("results/selected.parquet", Path("store"))] == ["a", "b"]
