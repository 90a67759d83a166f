"""How far a run is: a bar on a terminal, and plain lines in a log."""

import logging
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from contextpilot.batch.notices import printable
from contextpilot.batch.trial import Trial

logger = logging.getLogger(__name__)

_LINES = 20
_SECONDS_BETWEEN_LINES = 30


class TrialProgress:
    def __init__(self, total: int, bar: bars.Progress | None) -> None:
        self._total, self._bar = total, bar
        self._row = bar.add_task("", total=total) if bar else None
        self._done = self._solved = 0
        self._errors: Counter[str] = Counter()
        self._started = self._last_line = time.monotonic()

    def add(self, trial: Trial) -> None:
        self._done += 1
        self._solved += bool(trial.solved)
        error = trial.error
        if error:
            event = f"The {error.service} {'refused a request' if error.refused else 'failed'}"
            self._errors[event] += 1
            if self._errors[event] == 1:
                self.say(f"{event} in a trial of {trial.instance_id!r}: {printable(error.problem)}")
        counts, now = f"{self._solved} solved, {self._errors.total()} errors", time.monotonic()
        if self._bar and self._row is not None:
            self._bar.update(self._row, completed=self._done, description=counts)
        elif self._passed_a_mark() or now - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = now
            left = timedelta(seconds=round((now - self._started) * (self._total / self._done - 1)))
            self.say(f"{self._done}/{self._total} trials: {counts}; about {left} left")

    def _passed_a_mark(self) -> bool:
        return self._done * _LINES // self._total > (self._done - 1) * _LINES // self._total

    def say(self, text: str, level: int = logging.INFO) -> None:
        if self._bar:
            self._bar.console.out(text, highlight=False)  # Above the bar, which a log line would break.
        else:
            logger.log(level, "%s", text)


@contextmanager
def showing_progress(total: int) -> Iterator[TrialProgress]:
    if not sys.stdout.isatty():
        yield TrialProgress(total, None)
        return
    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), "trials: {task.description}", bars.TimeRemainingColumn())
    with bars.Progress(*columns, console=Console(), refresh_per_second=2, speed_estimate_period=900) as bar:
        yield TrialProgress(total, bar)
