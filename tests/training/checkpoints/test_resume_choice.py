"""Which checkpoint a run takes, and when it refuses."""

import json
import logging
import shutil

import pytest

from contextpilot.errors import UserError
from contextpilot.files import CONFIG_DIR
from contextpilot.settings.loading.compose import freeze
from contextpilot.tasks.writer import task_row
from contextpilot.training.checkpoints import store
from contextpilot.training.checkpoints.identity import run_identity
from contextpilot.training.checkpoints.resume import check_resumable
from contextpilot.training.config import compose_train

WITH_OPTIMIZER = "actor_rollout_ref.actor.checkpoint.save_contents=[model,optimizer,extra]"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_text(name * 100)
        row = task_row(task_id="1", question=f"Which {name}?", answer="B", source="test", document="Text.")
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(row))


def configured(*overrides):
    usual = ("device=cpu", "actor_rollout_ref.model.path=a", "data.train_files=a.jsonl", "paths.save_dir=saved")
    config = compose_train([*usual, *overrides])
    freeze(config)
    return config


def save(folder, step, kinds=("model", "extra_state")):
    shards = store.staged(folder / "saved", step) / "actor"
    shards.mkdir(parents=True)
    (shards / "fsdp_config.json").write_text('{"world_size": 1}')
    for kind in kinds:
        (shards / f"{kind}_world_size_1_rank_0.pt").write_text(kind)
    return store.publish(folder / "saved", step, None, run_identity(configured()))


def test_the_latest_whole_checkpoint_is_taken(tmp_path):
    assert check_resumable(configured()) is None
    save(tmp_path, 9)
    save(tmp_path, 10)
    store.staged(tmp_path / "saved", 11).mkdir(parents=True)
    assert check_resumable(configured()).step == 10


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("actor_rollout_ref.model.path=b", r"the starting model \(MODEL_PATH\)\. "),
        ("contextpilot.sampling.temperature=1", r"contextpilot.sampling.temperature \(was 0.7, is 1.0\)\. "),
        ("data.train_files=b.jsonl", r"the training tasks \(TRAIN_FILE\)\. "),
        ("data.train_batch_size=2", r"data.train_batch_size \(was 16, is 2\)\. "),
        (f"contextpilot.agent.system_prompt_file={CONFIG_DIR}/short_system_prompt.txt", r"\S+system_prompt_file\. "),
    ],
)
def test_another_run_is_refused_by_what_differs_unless_the_checkpoint_is_named(tmp_path, override, named):
    checkpoint = save(tmp_path, 4)
    with pytest.raises(UserError, match=f"differs from this one in: {named}"):
        check_resumable(configured(override))
    named = ("trainer.resume_mode=resume_path", f"trainer.resume_from_path={checkpoint}/")
    assert len(check_resumable(configured(override, *named)).changes) == 1


def test_moved_files_more_steps_and_other_addresses_are_the_same_run(tmp_path):
    save(tmp_path, 4)
    shutil.move("a", "moved")
    shutil.move("a.jsonl", "moved.jsonl")
    moved = ("actor_rollout_ref.model.path=moved", "data.train_files=moved.jsonl")
    others = ("trainer.total_training_steps=999", "contextpilot.search.port=9201", "contextpilot.judge.timeout=5")
    assert check_resumable(configured(*moved, *others)).changes == []


@pytest.mark.parametrize(
    ("kinds", "overrides", "contents", "said"),
    [
        (("model", "optim", "extra_state"), [WITH_OPTIMIZER], ["model", "optimizer", "extra"], "state resumes too"),
        (("model", "extra_state"), [WITH_OPTIMIZER], ["model", "extra"], "optimizer starts afresh"),
        (("model", "extra_state"), [], ["model", "extra"], "optimizer starts afresh"),
    ],
)
def test_the_log_says_whether_the_optimizer_resumes(tmp_path, caplog, monkeypatch, kinds, overrides, contents, said):
    monkeypatch.setattr(logging.getLogger("contextpilot"), "propagate", True)
    save(tmp_path, 4, kinds)
    resume = check_resumable(configured(*overrides))
    with caplog.at_level(logging.INFO, "contextpilot"):
        resume.announce()
    assert (resume.contents, said in caplog.text) == (contents, True)


def test_a_lost_optimizer_file_is_damage_not_a_fresh_optimizer(tmp_path):
    (save(tmp_path, 4, ("model", "optim")) / "actor" / "optim_world_size_1_rank_0.pt").unlink()
    with pytest.raises(UserError, match="not whole: it has no actor/optim"):
        check_resumable(configured(WITH_OPTIMIZER))


def test_a_checkpoint_of_plain_verl_resumes(tmp_path):
    (save(tmp_path, 4) / store.MANIFEST).unlink()
    assert check_resumable(configured()).contents == ["model", "extra"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["trainer.n_gpus_per_node=2"], "saved by 1 ranks, and this run has 2"),
        (["trainer.resume_mode=disable"], "would replace saved/global_step_8"),
        (["trainer.resume_mode=resume_path", "trainer.resume_from_path=saved/global_step_4"], "would replace"),
        (["trainer.resume_mode=resume_path", "trainer.resume_from_path=a"], "not a global_step_N checkpoint"),
    ],
)
def test_what_would_fail_to_load_or_lose_a_checkpoint_is_refused(tmp_path, overrides, message):
    save(tmp_path, 4)
    save(tmp_path, 8)
    with pytest.raises(UserError, match=message):
        check_resumable(configured(*overrides))
