"""A run's console: our few lines and a progress bar. All that Ray, verl and vLLM print goes to a log file."""

import logging
import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Self, TextIO

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from contextpilot.errors import UserError
from contextpilot.files import make_folder
from contextpilot.settings.loading.environment import FLAG, read_variable
from contextpilot.training.servers.failure import ServerFailure

logger = logging.getLogger(__name__)

_STDOUT, _STDERR = 1, 2
_TAIL_LINES = 15
# Without a terminal, a line is due after each tenth of the run, and after a minute with none.
_MARKS = 10
_SECONDS_BETWEEN_LINES = 60


@contextmanager
def quiet_console(log_file: Path, *, silent: bool = False) -> Iterator[Console]:
    """Send the output of this process and its children to `log_file`, and yield the console that is left to us.

    Our own log messages go to both, or with `silent` to the log alone. If anything but a mistake of the user's ends
    the run, the log's end is shown.
    """
    if read_variable("CONTEXTPILOT_VERBOSE", FLAG):
        yield Console(force_terminal=False)
        return
    make_folder(log_file.parent, "the log folder")
    try:
        with log_file.open("a", buffering=1, errors="backslashreplace") as log, _diverted_to(log) as screen:
            console = Console(file=screen, force_terminal=screen.isatty(), quiet=silent)
            with _logging_to(_ConsoleHandler(console), logging.StreamHandler(log)):
                yield console
    except Exception as error:
        if isinstance(error, ServerFailure) or not isinstance(error, UserError):
            print(_tail(log_file), file=sys.stderr)
        raise


class StepProgress:
    """Shows how far a run is: as a bar on a terminal, and elsewhere as an occasional plain line."""

    def __init__(self, console: Console, steps: int, done: int) -> None:
        self._steps = steps
        self._done_before = self._done = done
        self._started = self._last_line = time.monotonic()
        columns = ("Step", bars.MofNCompleteColumn(), bars.BarColumn(20), "{task.description}")
        self._bar = bars.Progress(
            *columns,
            console=console,
            refresh_per_second=1,
            disable=not console.is_terminal,
            # verl's output must stay in the log, and not come back above the bar.
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", total=steps, completed=done)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def restart_clock(self) -> None:
        """Leave the time so far out of the estimate of what is left."""
        self._started = time.monotonic()

    def advance(self, metrics: str) -> None:
        """Count one more step. `metrics` is the short text to show for it."""
        self._done += 1
        now = time.monotonic()
        seconds_per_step = (now - self._started) / (self._done - self._done_before)
        text = f"{metrics}; {timedelta(seconds=round(seconds_per_step * (self._steps - self._done)))} left"
        self._bar.update(self._task, completed=self._done, description=text)
        passed_a_mark = self._done * _MARKS // self._steps > (self._done - 1) * _MARKS // self._steps
        if self._bar.disable and (passed_a_mark or now - self._last_line > _SECONDS_BETWEEN_LINES):
            self._last_line = now
            logger.info("Step %d of %d: %s", self._done, self._steps, text)


class _ConsoleHandler(logging.Handler):
    """Prints above the bar, which a plain write would break."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else None
        self._console.out(self.format(record), style=style, highlight=False)


@contextmanager
def _diverted_to(log: TextIO) -> Iterator[TextIO]:
    """Point both standard streams at `log`, and yield the real standard output.

    It works on file descriptors, since Ray's daemons and C++ libraries write to those directly.
    """
    originals = {stream: os.dup(stream) for stream in (_STDOUT, _STDERR)}
    _point_streams(dict.fromkeys(originals, log.fileno()))
    try:
        with open(originals[_STDOUT], "w", errors="backslashreplace", closefd=False) as screen:
            yield screen
    finally:
        _point_streams(originals)
        for original in originals.values():
            os.close(original)


def _point_streams(targets: dict[int, int]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    for stream, target in targets.items():
        os.dup2(target, stream)


@contextmanager
def _logging_to(*handlers: logging.Handler) -> Iterator[None]:
    ours = logging.getLogger("contextpilot")
    before = ours.handlers, ours.propagate
    ours.handlers, ours.propagate = list(handlers), False
    ours.setLevel(logging.INFO)
    try:
        yield
    finally:
        ours.handlers, ours.propagate = before


def _tail(log_file: Path) -> str:
    with log_file.open(errors="replace") as log:
        plain = (Text.from_ansi(line).plain.rstrip() for line in log)
        lines = deque((line for line in plain if line), _TAIL_LINES)
    return "\n".join([f"The end of {log_file}:", *(f"  | {line[:300]}" for line in lines)])
