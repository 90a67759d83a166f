"""The difficulty filter: keeps the tasks that the policy solves sometimes, but not always."""

import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from contextpilot.batch.filter import files
from contextpilot.batch.results import SUMMARY, Results
from contextpilot.batch.resume import settings_for_folder, task_differences
from contextpilot.batch.runner import run_trials
from contextpilot.batch.tally import Tally, band_of, histogram, some_ids, write_summary
from contextpilot.checklist import FAILED, Checklist
from contextpilot.errors import UserError
from contextpilot.settings import Settings
from contextpilot.tasks.selection import write_selection
from contextpilot.tasks.task import Task

logger = logging.getLogger(__name__)

UNDECIDED = 3
"""The exit code of a run that wrote its files but left tasks undecided."""


@dataclass(frozen=True)
class _Selection:
    """Usable only if the checks found no problem."""

    source: Path
    source_version: tuple[int, int] | None
    output: Path
    trials: int
    band: range

    def write(self, results: Results, tasks: Sequence[Task]) -> int:
        """Writes summary.csv and OUTPUT_INDEX, tells what they hold, and returns the exit code."""
        if _version(self.source) != self.source_version:
            raise UserError(f"{self.source} has changed during the run. The trials are kept: run the command again.")
        tallies = [Tally.of(results, task.id, self.trials) for task in tasks]
        selected = {tally.task_id for tally in tallies if not tally.unfinished and tally.passed in self.band}
        try:
            self.output.unlink(missing_ok=True)
            write_summary(tallies, results.folder / SUMMARY)
        except OSError as error:
            raise UserError(f"Cannot write {error.filename or SUMMARY}: {error.strerror}.") from error
        write_selection(self.source, selected, self.output)

        lines = histogram(tallies, self.trials, self.band)
        band = f"solved {self.band[0]} to {self.band[-1]} times in {self.trials}"
        lines.append(f"Selected {len(selected)} of {len(tasks)} tasks: those {band}.")
        if not selected:
            lines.append(f"The selection is empty: {self.output} has no rows, so training cannot use it.")
        if undecided := [tally.task_id for tally in tallies if tally.unfinished]:
            lines.append(
                f"{len(undecided)} of the tasks are undecided and not selected, since trials of theirs met an error or "
                f"have not run: {some_ids(undecided)}. Run the filter again to complete them."
            )
        print("\n".join([*lines, f"=== inference done: results={results.folder} selected={self.output} ==="]))
        return UNDECIDED if undecided else 0


def run_filter(settings: Settings, checks: Checklist, *, only_check: bool = False) -> int:
    """Returns the exit code."""
    folder, codes = settings.batch.folder("filter"), []
    settings = settings_for_folder(folder, settings)
    selection, rows, read = _check(checks, settings, folder)
    tasks = checks.run("INSTANCES_FILE", files.choose_tasks, rows, settings.batch.instances_file, after=[read])
    tasks = rows if tasks is FAILED else tasks

    def prepare(pending: Sequence[Task]) -> None:
        # If this run is cut short, no earlier selection may pass for its result.
        selection.output.unlink(missing_ok=True)
        files.store_documents(selection.source, folder, pending)

    def reduce(results: Results) -> None:
        shutil.rmtree(folder / files.DOCUMENTS, ignore_errors=True)
        codes.append(selection.write(results, tasks))

    run_trials(tasks, settings, folder, only_check=only_check, checks=checks, prepare=prepare, reduce=reduce)
    return max(codes, default=0)


def plan_selection(recorded: Sequence[Task], settings: Settings, folder: Path) -> Callable[[Results], int]:
    """For `score`: checks the input against the tasks that were tried, and returns what writes the selection."""
    checks, tried = Checklist(), {task.id: task for task in recorded}
    selection, rows, _ = _check(checks, settings, folder)
    checks.stop_on_problems()
    if not (tasks := [task for task in rows if task.id in tried]):
        raise UserError(f"None of the tasks that were tried is in {selection.source}. Set TRAIN_INDEX to their file.")
    if changed := [task.id for task in tasks if task_differences(tried[task.id], task)]:
        raise UserError(f"Tasks of {selection.source} have changed since their trials ran: {some_ids(changed)}.")
    if gone := sorted(tried.keys() - {task.id for task in tasks}):
        logger.info("Left out, since they are not in %s: %s.", selection.source, some_ids(gone))
    if untried := [task.id for task in rows if task.id not in tried]:
        logger.info("Left out, since no folder has them: %s.", some_ids(untried))
    return lambda results: selection.write(results, tasks)


def _check(checks: Checklist, settings: Settings, folder: Path) -> tuple[_Selection, list[Task], object]:
    """Also returns the input's good rows, and FAILED if it has others."""
    tasks: dict[str, Task] = {}
    output, ours = files.output_of(settings, folder), ["contextpilot.filter"]
    band = checks.run("the band", band_of, settings, needs=[*ours, "contextpilot.batch"])
    source = checks.run("TRAIN_INDEX", files.input_of, settings, needs=ours)
    version = None if source is FAILED else _version(source)
    read = checks.run("every row of TRAIN_INDEX", files.read_input, source, folder, tasks)
    checks.run("OUTPUT_INDEX", files.check_output, source, output, folder)
    return _Selection(source, version, output, settings.batch.trials, band), list(tasks.values()), read


def _version(path: Path) -> tuple[int, int] | None:
    try:
        return path.stat().st_size, path.stat().st_mtime_ns
    except OSError:
        return None  # Reading the file says why.
