"""No process outlives a run, even one that is orphaned, in its own session and deaf to SIGTERM."""

import signal
import subprocess
import sys

import psutil
import pytest

PROGRAM = """
import subprocess, sys, time
from contextlib import ExitStack
from contextpilot import stopping

stopping._GRACE_SECONDS = 0.2
bystander = subprocess.Popen(["sleep", "60"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
with stopping.owning_processes(), ExitStack() as shutdown:
    orphan = subprocess.check_output("trap '' TERM; setsid sleep 60 >/dev/null 2>&1 & echo $!", shell=True, text=True)
    if "slow" in sys.argv:
        shutdown.callback(lambda: (print("shutting down", flush=True), time.sleep(60)))
    print(bystander.pid, orphan.strip(), flush=True)
    if sys.stdin.readline() == "fail\\n":
        raise ZeroDivisionError
"""


@pytest.fixture
def start():
    bystanders = []

    def launch(*arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [sys.executable, "-c", PROGRAM, *arguments],
            text=True,
            # A test run in the background inherits an ignored SIGINT.
            preexec_fn=lambda: [signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGHUP)],
            **pipes,
        )
        bystander, orphan = (psutil.Process(int(pid)) for pid in process.stdout.readline().split())
        bystanders.append(bystander)
        return process, bystander, orphan

    yield launch
    for bystander in filter(psutil.Process.is_running, bystanders):
        bystander.kill()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_what_the_run_started_and_nothing_else(start, stop):
    process, bystander, orphan = start()
    process.send_signal(stop)
    assert process.wait(30) == 128 + stop
    assert process.communicate()[1] == f"contextpilot: stopped by {stop.name}.\n"
    assert (orphan.is_running(), bystander.is_running()) == (False, True)


@pytest.mark.parametrize(("ending", "code"), [("done\n", 0), ("fail\n", 1)])
def test_so_does_the_end_of_the_run_or_a_bug(start, ending, code):
    process, _, orphan = start()
    errors = process.communicate(ending, timeout=30)[1]
    assert (process.returncode, "ZeroDivisionError" in errors, orphan.is_running()) == (code, bool(code), False)


def test_a_second_signal_hurries_a_shutdown_that_hangs(start):
    process, bystander, orphan = start("slow")
    process.terminate()
    assert process.stdout.readline() == "shutting down\n"
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=30)
    assert (process.returncode, orphan.is_running(), bystander.is_running()) == (143, False, True)
