"""The real script, in a process of its own."""

import signal
import threading
from pathlib import Path

import pytest

from contextpilot.batch.results import read_trials
from tests.batch.rig import QUICK, selected, snapshot, with_passes, write_tasks
from tests.support.commands import ROOT, processes_in, start
from tests.support.openai_server import HANG

INFER = ("bash", ROOT / "sh" / "infer.sh", "node.env", *QUICK)


def stop_after(rig, answers, number):
    """Signals the filter while it is saving trials and awaiting others. Returns its exit code and output."""
    left = threading.Semaphore(answers)
    rig.script.intercept = lambda *_: None if left.acquire(blocking=False) else HANG
    rig.script.played.clear()
    Path("node.env").write_text("".join(f"{name}={value}\n" for name, value in rig.variables.items()))
    with start(*INFER, cwd=Path.cwd(), N_CONCURRENT=4) as running:
        running.wait_until(lambda: len(rig.script.played) > answers)
        running.process.send_signal(number)
        code = running.process.wait(60)
        rig.script.fail()
        return code, running.output


def finished():
    return {(trial.instance_id, trial.trial_idx) for trial in read_trials(Path("results"))}


@pytest.mark.full
def test_killed_three_times_equals_an_unbroken_run_and_repeats_no_finished_trial(rig):
    write_tasks(with_passes({f"t{number}": number % 5 for number in range(15)}))
    everything, done = set(rig.filter(RESULTS_DIR="unbroken").played), set()
    for _ in range(3):
        assert stop_after(rig, 13, signal.SIGKILL)[0] == -signal.SIGKILL
        assert not done & set(rig.script.played)
        assert done < (done := finished()) < everything
    assert sorted(rig.filter().played) == sorted(everything - done)
    assert selected() == selected("unbroken/selected.parquet") and len(selected()) == 9
    for pattern in ("trial_*.json", "summary.csv", "*.part"):
        assert snapshot("results", pattern) == snapshot("unbroken", pattern)


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.full)])
def test_a_stop_signal_ends_the_run_cleanly_and_it_resumes(rig, number):
    code, output = stop_after(rig, 6, number)
    assert (code, output.splitlines()[-1]) == (128 + number, f"contextpilot: stopped by {number.name}.")
    assert "Traceback" not in output and "Warning" not in output and not processes_in(Path.cwd())
    done = finished()
    assert len(done) >= 3 and not snapshot(pattern="*.part")
    assert len(rig.filter().played) == 20 - len(done)
