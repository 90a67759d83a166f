"""A checkpoint goes on when its rows come to read better, and says which tasks changed."""

import json
import logging
import shutil
from pathlib import Path

import pytest

from contextpilot.errors import UserError
from contextpilot.identity import TRAINING_TASKS
from contextpilot.settings.loading.compose import freeze
from contextpilot.training.checkpoints import store
from contextpilot.training.checkpoints.identity import training_tasks
from contextpilot.training.checkpoints.resume import check_resumable
from contextpilot.training.config import compose_train
from tests.batch.test_read_better import CHANGED
from tests.test_identity import MODEL, RELEASED, released


@pytest.fixture(autouse=True)
def released_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED / "read_better", tmp_path / "run"))
    save(4, released("train") | json.loads(Path("identity.json").read_text()))


def save(step, identity):
    shards = store.staged(Path("saved"), step) / "actor"
    shards.mkdir(parents=True)
    (shards / "fsdp_config.json").write_text('{"world_size": 1}')
    (shards / "model_world_size_1_rank_0.pt").write_text("weights")
    store.publish(Path("saved"), step, None, identity)


def configured(*overrides):
    inputs = (f"actor_rollout_ref.model.path='{MODEL}'", "data.train_files=[listed.jsonl,tasks.csv]")
    config = compose_train(["device=cpu", "paths.save_dir=saved", *inputs, *overrides])
    freeze(config)
    return config


def test_it_resumes_and_names_the_tasks_once(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("contextpilot"), "propagate", True)
    config = configured()
    resume = check_resumable(config)
    changed = [task.id for task in training_tasks(config) if task.question.split("\n")[0] in CHANGED]
    assert (resume.step, resume.changes, resume.read_better, len(changed)) == (4, [], changed, len(CHANGED))
    resume.announce()
    assert f"reads their rows better: {changed[0]!r}" in caplog.text

    save(8, resume.identity)
    later = check_resumable(configured())
    assert (later.step, later.changes, later.read_better) == (8, [], [])


def test_an_edited_document_is_still_refused():
    Path("ports.html").write_bytes(Path("ports.html").read_bytes().replace(b"12", b"13"))
    with pytest.raises(UserError, match="differs from this one in: the training tasks"):
        check_resumable(configured())


def test_another_change_is_still_refused_and_named_alone():
    with pytest.raises(UserError, match=r"data\.train_batch_size") as refusal:
        check_resumable(configured("data.train_batch_size=2"))
    assert TRAINING_TASKS not in str(refusal.value)
