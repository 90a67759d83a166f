"""The quiet console, on real file descriptors."""

import io
import logging
import os
import subprocess

import pytest
from rich.console import Console

from contextpilot.errors import UserError
from contextpilot.training import console
from contextpilot.training.console import StepProgress, quiet_console
from contextpilot.training.servers.failure import ServerFailure

logger = logging.getLogger("contextpilot.anything")


def test_only_our_lines_reach_the_console_and_the_log_has_all(tmp_path, capfd):
    with quiet_console(tmp_path / "logs" / "run.log"):
        os.write(2, b"from a library\n")
        subprocess.run(["echo", "from a child"], check=True)
        logger.info("ours, with [bold]markup[/] as it is")
    os.write(1, b"afterwards\n")
    assert capfd.readouterr() == ("ours, with [bold]markup[/] as it is\nafterwards\n", "")
    log = (tmp_path / "logs" / "run.log").read_text()
    assert log == "from a library\nfrom a child\nours, with [bold]markup[/] as it is\n"


def test_verbose_keeps_everything_on_the_console(tmp_path, capfd):
    os.environ["CONTEXTPILOT_VERBOSE"] = "1"
    with quiet_console(tmp_path / "run.log"):
        os.write(1, b"from a library\n")
    assert capfd.readouterr().out == "from a library\n"


@pytest.mark.parametrize(("error", "shown"), [(KeyError(), True), (ServerFailure("x"), True), (UserError("x"), False)])
def test_a_failure_shows_the_end_of_the_log(tmp_path, capfd, error, shown):
    with pytest.raises(type(error)), quiet_console(tmp_path / "run.log"):
        os.write(2, b"an early line\n" + b"noise\n" * 99 + b"\x1b[31mCUDA out of memory\x1b[0m\n")
        raise error
    errors = capfd.readouterr().err
    assert ("| CUDA out of memory\n" in errors, "early" in errors) == (shown, False)


def test_without_a_terminal_a_long_run_prints_ten_lines(monkeypatch):
    lines = []
    monkeypatch.setattr(console.logger, "info", lambda text, *values: lines.append(text % values))
    with StepProgress(Console(file=io.StringIO(), force_terminal=False), steps=500, done=0) as progress:
        for step in range(1, 501):
            progress.advance(f"loss {step}")
    assert [line.partition(";")[0] for line in lines] == [f"Step {n} of 500: loss {n}" for n in range(50, 501, 50)]


def test_on_a_terminal_the_bar_shows_the_step_and_its_metrics():
    screen = Console(file=io.StringIO(), force_terminal=True, color_system=None, width=100, _environ={"TERM": "xterm"})
    with StepProgress(screen, steps=9, done=4) as progress:
        progress.advance("reward 0.250")
    assert "Step 5/9" in screen.file.getvalue() and "reward 0.250; 0:00:00 left" in screen.file.getvalue()
