"""Pass counts: the band that selects by them, summary.csv and the closing histogram."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from contextpilot.batch.outputs import SUMMARY, write_csv
from contextpilot.batch.results import Results
from contextpilot.errors import UserError
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task

UNDECIDED = 3
"""The exit code of a run that wrote its files but left trials without a verdict."""

_FORMULA_STARTS = ("=", "+", "-", "@", "'")
_BAR_CHARS = 40
_NAMED_IDS = 5


@dataclass(frozen=True)
class Tally:
    task_id: str
    passed: int
    unfinished: int
    """Trials that met an error or have not run."""


def pass_counts(trials: int, least: int, most: int | None) -> range:
    return range(least, min(trials, trials - 1 if most is None else most) + 1)


def band_of(settings: Settings) -> range:
    """The pass counts that select a task."""
    trials, least, most = settings.batch.trials, settings.filter.min_solved, settings.filter.max_solved
    band = pass_counts(trials, least, most)
    if band:
        return band
    top = f"{trials - 1} (N_TRIALS - 1)" if most is None else most
    raise UserError(
        f"No task could be selected: with N_TRIALS={trials}, no pass count lies from MIN_SOLVED={least} to "
        f"MAX_SOLVED={top}. Raise N_TRIALS, or change the band."
    )


def write_summary(results: Results, tasks: Sequence[Task], trials: int) -> list[Tally]:
    """Count each task's verdicts, write summary.csv, and return the counts."""
    tallies = []
    rows: list[Sequence[object]] = [("instance_id", "n_completed", "n_pass", "n_fail", "pass_rate")]
    for task in tasks:
        verdicts = Counter(trial.solved for trial in results.trials(task.id, trials))
        passed, failed = verdicts[True], verdicts[False]
        unfinished = trials - passed - failed
        tallies.append(Tally(task.id, passed, unfinished))
        rate = "" if unfinished else round(passed / trials, 6)
        rows.append((as_text(task.id), passed + failed, passed, failed, rate))
    write_csv(results.folder / SUMMARY, rows)
    return tallies


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running `=1+1`. A leading apostrophe gets one too, so one can always be taken off."""
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell


def histogram(tallies: Sequence[Tally], trials: int, band: range) -> list[str]:
    counts = Counter(tally.passed for tally in tallies if not tally.unfinished)
    rows = [(f"{passed}/{trials}", counts[passed], "selected" * (passed in band)) for passed in range(trials + 1)]
    undecided = len(tallies) - counts.total()
    if undecided:
        rows.append(("undecided", undecided, ""))
    most = max(count for _, count, _ in rows)
    lines = [f"{'solved':>9} {'tasks':>7}"]
    for label, count, mark in rows:
        bar = "#" * math.ceil(count * _BAR_CHARS / most)
        lines.append(f"{label:>9} {count:>7}  {mark:8}  {bar}".rstrip())
    return lines


def some_ids(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _NAMED_IDS} more" if len(ids) > _NAMED_IDS else ""
    return ", ".join(map(repr, ids[:_NAMED_IDS])) + more
