"""The quickstart's last stage and its signals. A stand-in takes the place of the stages that train."""

import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT, run, start

STAND_IN = f"""#!/usr/bin/env bash
[[ $1 == view || $* == *--cfg* ]] && exec {sys.executable} -m contextpilot "$@"
[[ $1 == train && -n ${{HANG:-}} ]] || exit 0
trap 'touch stopped; exit 143' TERM
touch training
while sleep 0.05; do :; done
"""


@pytest.fixture
def quickstart(tmp_path):
    (scripts := tmp_path / "clone" / "sh").mkdir(parents=True)
    (scripts / "install.sh").touch()
    shutil.copy(ROOT / "sh" / "_stage.sh", scripts)
    (programs := tmp_path / "clone" / ".venv" / "bin").mkdir(parents=True)
    (programs / "contextpilot").write_text(STAND_IN)
    (programs / "contextpilot").chmod(0o755)
    return "bash", shutil.copy(ROOT / "sh" / "quickstart.sh", scripts)


@pytest.mark.parametrize(
    ("overrides", "folder"),
    [((), "my runs"), pytest.param(("paths.monitor_dir=other",), "other", marks=pytest.mark.full)],
)
def test_it_ends_with_the_report_of_its_own_monitor_folder(quickstart, monitor, tmp_path, overrides, folder):
    report = monitor.rename(tmp_path / folder) / "report.html"
    done = run(*quickstart, *overrides, cwd=tmp_path, MONITOR_DIR="my runs")
    assert done.stdout.splitlines()[-1] == f"The report is {report}"
    assert report.read_text().count('id="tree-') == 5


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_training_and_no_report_follows(quickstart, tmp_path, number):
    with start("env", "--default-signal=HUP", *quickstart, cwd=tmp_path, HANG=1) as running:
        running.wait_until(Path(tmp_path, "training").exists)
        running.process.send_signal(number)
        assert running.process.wait(60) == 128 + number
        assert (tmp_path / "stopped").exists() and "4 of 4" not in running.output
