import itertools
import os
import sys

import pytest

from contextpilot.errors import UserError
from contextpilot.training.checkpoints import store
from tests.support.commands import run


class Killed(BaseException):
    pass


def save(folder, step, keep=1):
    written = store.staged(folder, step) / "actor"
    written.mkdir(parents=True)
    for name in ("model.pt", "optim.pt"):
        (written / name).write_text(f"{name} of step {step}")
    return store.publish(folder, step, keep, {})


def whole_steps(folder):
    for checkpoint in store.checkpoints_in(folder).values():
        assert store.read_manifest(checkpoint)
        store.check_files(checkpoint, [checkpoint / "actor" / name for name in ("model.pt", "optim.pt")])
    return list(store.checkpoints_in(folder))


@pytest.mark.parametrize(("keep", "left"), [(1, [10]), (2, [9, 10]), (None, [2, 9, 10])])
def test_the_latest_checkpoints_are_kept_and_nothing_else_is_touched(tmp_path, keep, left):
    (tmp_path / "global_step_2_best").mkdir()
    for step in (2, 9, 10):
        save(tmp_path, step, keep)
    assert whole_steps(tmp_path) == left
    assert (tmp_path / store.LATEST).read_text() == "10"
    assert (tmp_path / "global_step_2_best").exists()


def test_a_kill_before_any_one_operation_of_a_save_leaves_a_whole_checkpoint(tmp_path, monkeypatch):
    outcomes = set()
    for allowed in itertools.count():
        folder, operations = tmp_path / str(allowed), itertools.count()
        save(folder, 1)

        def mortal(operation, allowed=allowed, operations=operations):
            def act(*arguments, **options):
                if next(operations) >= allowed:
                    raise Killed
                return operation(*arguments, **options)

            return act

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "rmdir", "fsync", "mkdir"):
                patch.setattr(os, name, mortal(getattr(os, name)))
            try:
                save(folder, 2)
                break
            except Killed:
                pass
        outcomes.add(tuple(steps := whole_steps(folder)))
        assert int((folder / store.LATEST).read_text()) in steps
        with store.hold(folder):
            save(folder, steps[-1] + 1)
        assert whole_steps(folder) == [steps[-1] + 1]
    assert outcomes == {(1,), (1, 2), (2,)}


def test_a_cut_or_missing_file_and_a_later_format_are_named(tmp_path):
    checkpoint = save(tmp_path, 1)
    (checkpoint / "actor" / "optim.pt").write_text("cut")
    with pytest.raises(UserError, match=r"actor/optim\.pt has 3 of 18 bytes"):
        whole_steps(tmp_path)
    (checkpoint / "actor" / "model.pt").unlink()
    with pytest.raises(UserError, match=r"has no actor/model\.pt"):
        whole_steps(tmp_path)
    (checkpoint / store.MANIFEST).write_text('{"format": "contextpilot.checkpoint/2"}')
    with pytest.raises(UserError, match="this version reads"):
        whole_steps(tmp_path)


def test_two_runs_cannot_share_a_folder_until_the_first_has_ended(tmp_path):
    enter = "import pathlib, contextpilot.training.checkpoints.store as s; s.hold(pathlib.Path('.')).__enter__()"
    with store.hold(tmp_path):
        assert "Another run is using" in run(sys.executable, "-c", enter, cwd=tmp_path, check=False).stdout
    assert run(sys.executable, "-c", enter, cwd=tmp_path, check=False).returncode == 0
