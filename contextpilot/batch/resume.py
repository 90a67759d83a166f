"""Whether a run may continue in a results folder, so that a folder never mixes trials that are not comparable."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from contextpilot.agent.agent import Agent
from contextpilot.batch.outputs import RUN, refuse_foreign_files
from contextpilot.batch.results import OUTDATED, Results, Run
from contextpilot.batch.tally import some_ids
from contextpilot.checklist import refuse_any
from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.identity import GRADING_PREFIXES, differences, resumed_identity, resumed_settings, trials_identity
from contextpilot.settings import Settings
from contextpilot.settings.loading.secrets import redact
from contextpilot.tasks.faults import RowFaults
from contextpilot.tasks.task import Task

logger = logging.getLogger(__name__)

_PATHS = ("train_index", "output_index", "file")


def settings_for_folder(folder: Path, settings: Settings) -> Settings:
    """Adapt `settings` to the run that `folder` holds, if it holds one."""
    try:
        results = Results.open(folder)
        has_work = _has_any_work(results)
    except UserError:
        return settings  # It is new, or damaged in a way that the checks report.
    return resumed_settings(results.run.identity, settings) if has_work else settings


def describe_run(kind: str, tasks: Sequence[Task], settings: Settings, agent: Agent, extra: Mapping[str, Any]) -> Run:
    """Build the record of a run. `extra` holds further entries of its identity."""
    identity = {**trials_identity(tasks, settings, agent), **extra}
    return Run(kind=kind, identity=identity, settings=summary_settings(kind, settings))


def summary_settings(kind: str, settings: Settings) -> dict[str, Any]:
    """The settings that sum the trials up, by key. Paths are absolute, since `score` may run in another folder."""
    sections = redact(settings.model_dump(mode="json", include={"batch": {"trials"}, kind: True}))
    sections["columns"] = settings.columns.named()
    recorded = {}
    for section, values in sections.items():
        for name, value in values.items():
            is_path = value and name in _PATHS
            recorded[f"contextpilot.{section}.{name}"] = os.path.abspath(expand_home(value)) if is_path else value
    return recorded


def run_differences(saved: Run, now: Run) -> list[str]:
    return differences({"the command": saved.kind} | saved.identity, {"the command": now.kind} | now.identity)


def task_differences(saved: Task, now: Task) -> list[str]:
    parts = {
        "question": saved.question == now.question,
        "answer": saved.answer == now.answer,
        "rubric": saved.rubric == now.rubric,
        "document": saved.document.digest == now.document.digest,
    }
    return [part for part, is_same in parts.items() if not is_same]


def reads_better(saved: Task, now: Task) -> bool:
    """Whether both come from the same row, which this version reads otherwise than the one that stored `saved`."""
    is_same_row = saved.row_digest == now.row_digest if saved.row_digest else saved.reading == now.literal
    return is_same_row and (saved.id != now.id or bool(task_differences(saved, now)))


def is_edited(saved: Task, now: Task) -> bool:
    return bool(task_differences(saved, now)) and not reads_better(saved, now)


def outdated_ids(stored: Mapping[str, Task], tasks: Sequence[Task]) -> list[str]:
    """List the stored tasks whose trials ran on a worse reading of one of `tasks`."""
    current, outdated = {task.id for task in tasks}, []
    for task in tasks:
        # A row that had lost its id is stored under a derived one.
        lost_id = task.literal[0] if task.literal and task.literal[0] not in current else ""
        saved = stored.get(task.id) or stored.get(lost_id)
        if saved and reads_better(saved, task):
            outdated.append(saved.id)
    return list(dict.fromkeys(outdated))


def set_aside_outdated(results: Results, tasks: Sequence[Task]) -> None:
    """Move the trials of tasks that now read better out of the run, so that those alone run again."""
    outdated = outdated_ids(results.tasks, tasks)
    for task_id in outdated:
        results.set_aside(task_id)
    if outdated:
        logger.warning(
            "Tasks that have changed, since this version reads their rows better, and that run again: %s. "
            "Their earlier trials are kept in %s.",
            some_ids(outdated),
            results.folder / OUTDATED,
        )


def open_for_run(folder: Path, run: Run, tasks: Iterable[Task], elsewhere: str = "RESULTS_DIR") -> Results:
    """Open the folder as it will be once `run` joins or starts it, or refuse. Nothing is written.

    `elsewhere` is how the user names another folder.
    """
    if (folder / RUN).exists():
        results = Results.open(folder)
        results.run = _continued(results, run, tasks, elsewhere)
        return results
    trial = next(folder.glob("*/trial_*.json"), None)
    if trial:
        raise UserError(f"{folder} has trials, such as {trial}, but no {RUN} to say which run made them.")
    refuse_foreign_files(folder, run.kind)
    return Results(folder, run)


def _continued(results: Results, run: Run, tasks: Iterable[Task], elsewhere: str) -> Run:
    if changed := run_differences(results.run, run):
        # A first attempt that got no answer, as with a wrong model name, leaves nothing to protect.
        if not _has_any_work(results):
            return run
        only_grading = all(change.startswith(GRADING_PREFIXES) for change in changed)
        regrade = " To grade its answers anew, use `contextpilot score --regrade --out FOLDER`." * only_grading
        raise UserError(
            f"{results.folder} holds the trials of another run. What differs: {'; '.join(changed)}. "
            f"Change that back, or set another {elsewhere}.{regrade}"
        )
    faults = RowFaults()
    for task in tasks:
        earlier = results.tasks.get(task.id, task)
        if is_edited(earlier, task) and _has_work(results, task.id):
            parts = task_differences(earlier, task)
            faults.add(
                f"{task.origin}: the task {task.id!r} has changed since its trials ran. What differs: its "
                f"{' and '.join(parts)}. Delete {results.path(task.id, 0).parent} to run it anew, or set another "
                f"{elsewhere}.",
                cause=tuple(parts),
            )
    refuse_any(faults.problems("Tasks that have changed"))
    saved = results.run.identity
    return run.model_copy(update={"identity": saved | resumed_identity(saved, run.identity)})


def _has_any_work(results: Results) -> bool:
    return any(_has_work(results, task_id) for task_id in results.tasks)


def _has_work(results: Results, task_id: str) -> bool:
    return any(trial.completed or trial.answer is not None for trial in results.trials(task_id))
