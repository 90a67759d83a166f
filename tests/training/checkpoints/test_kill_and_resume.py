"""One run is killed, interrupted and terminated on its way, and must end as an unbroken one does."""

import contextlib
import os
import signal

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM

from contextpilot.training.checkpoints.store import checkpoints_in, shard_files
from tests.support.commands import RECIPE, ROOT, processes_in, run, saved_trees, start
from tests.support.wandb_log import launches

pytestmark = pytest.mark.full

# Three steps make an epoch.
COMMAND = (
    *(*RECIPE, "device=cpu", "agent=tiny", "data.train_max_samples=6"),
    "actor_rollout_ref.model.external_lib=[tests.support.stalling_save]",
    # Otherwise timing decides which requests share a batch, and the rounding that follows can change a sample.
    "+actor_rollout_ref.rollout.engine_kwargs.embedded.batch_invariant=true",
    "actor_rollout_ref.actor.optim.lr=1e-4",
    "contextpilot.training.optimizer_steps=2",
)


def test_a_broken_run_sees_the_same_tasks_and_keeps_its_weights_and_optimizer(tmp_path, tasks, warm_model):
    variables = {
        "PYTHONPATH": ROOT,
        "MODEL_PATH": warm_model,
        "DATA_DIR": tasks,
        "SAVE_DIR": "saved",
        "MONITOR_DIR": "watched",
        "TRAIN_BATCH_SIZE": 2,
        "N_ROLLOUT": 4,
        "MAX_SAMPLES_PER_TRAJECTORY": 2,
        "CONTEXTPILOT_SNAPSHOT_BUDGET": 18,
        "ROLLOUT_TEMPERATURE": 1.3,
        "ROLLOUT_TOP_P": 1,
        "TOTAL_EPOCHS": 3,
        "SAVE_FREQ": 1,
        "CHECKPOINT_SAVE_CONTENTS": "[model,optimizer,extra]",
        "VAL_BEFORE_TRAIN": False,
        "TEST_FREQ": -1,
    }
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    whole.mkdir()
    broken.mkdir()
    run(*COMMAND, cwd=whole, **variables)

    def saved():
        return list(checkpoints_in(broken / "saved"))

    def during(step):
        return lambda: any((broken / "watched" / "trajectories").glob(f"*_step_{step:05}_*"))

    def stop(when, how):
        with start(*COMMAND, cwd=broken, **variables) as running:
            running.wait_until(when)
            processes = processes_in(broken)
            assert len(processes) > 5
            how(running.process)
            if (code := running.process.wait(120)) == -signal.SIGKILL:
                # Nothing of ours runs after a SIGKILL. Ray's workers notice for themselves, and its agents may not.
                for survivor in psutil.wait_procs(processes, 5)[1]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        survivor.kill()
                psutil.wait_procs(processes, 30)
            assert [process.info["cmdline"] for process in processes_in(broken)] == []
            return code, running.output

    code, _ = stop(during(3), lambda process: process.kill())
    assert (code, saved()) == (-signal.SIGKILL, [2])

    def in_the_save_of_step_4():
        if during(4)() and not (broken / "stalled").exists():
            (broken / "stall").touch()
        return (broken / "stalled").exists()

    code, output = stop(in_the_save_of_step_4, lambda process: process.kill())
    assert (code, saved()) == (-signal.SIGKILL, [3])
    assert "Resuming after step 2" in output

    code, output = stop(during(6), lambda process: os.killpg(process.pid, signal.SIGINT))
    assert (code, saved()) == (130, [5])
    assert "Resuming after step 3" in output
    assert "Removing what an interrupted save left" in output

    code, output = stop(during(8), lambda process: process.terminate())
    assert (code, saved()) == (143, [7])
    assert "stopped by SIGTERM" in output

    assert "The optimizer's state resumes too." in run(*COMMAND, cwd=broken, **variables).stdout
    assert saved() == list(checkpoints_in(whole / "saved")) == [9]
    expected, seen = (saved_trees(folder / "watched" / "trajectories") for folder in (whole, broken))
    assert len(seen) == 18 and seen == expected
    assert len({tuple(tree.task_id for tree in seen[first : first + 6]) for first in (0, 6, 12)}) == 3
    (unbroken,), parts = launches(whole / "watched"), launches(broken / "watched")
    assert [part.run.resume for part in parts] == [False, True, True, True, True]
    assert {part.run.run_id for part in parts} == {parts[0].run.run_id} != {unbroken.run.run_id}
    curves = [[step for step, _ in part.curve("rollout/reward")] for part in parts]
    # A SIGKILL can cost the last second of wandb's log.
    assert curves[0] in ([], [1], [1, 2]) and curves[1] in ([], [3])
    assert curves[2:] == [[4, 5], [6, 7], [8, 9]]
    start_weights, *final_weights = (
        torch.nn.utils.parameters_to_vector(AutoModelForCausalLM.from_pretrained(path).parameters())
        for path in (warm_model, whole / "saved" / "final", broken / "saved" / "final")
    )
    (optimizer,) = shard_files(broken / "saved" / "global_step_9" / "actor", "optim")
    assert {int(state["step"]) for state in torch.load(optimizer, weights_only=False)["state"].values()} == {9 * 2}
    assert torch.dist(*final_weights) < 1e-6 * torch.dist(start_weights, final_weights[0])
