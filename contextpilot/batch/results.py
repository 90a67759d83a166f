"""A results folder: the record of its run and its tasks, and each task's trials."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from contextpilot.batch.names import is_name_of, name_folders
from contextpilot.batch.outputs import BASELINE_FOLDERS, RUN, SUMMARY, TASKS, TOKENIZER, write_output
from contextpilot.batch.trial import Trial
from contextpilot.errors import UserError
from contextpilot.files import make_folder, read_text
from contextpilot.outputs import set_aside
from contextpilot.rollout.tree import Record
from contextpilot.tasks.task import Task

OUTDATED = ".outdated"
FORMAT = "contextpilot.results/1"
OWN_FILES = (RUN, TASKS, TOKENIZER, SUMMARY)
TRIAL_FILE = re.compile(r"trial_(0|[1-9][0-9]*)\.json")
_PARTIAL_FILE = re.compile(r"\.[0-9a-f]+\.part")


class Run(Record):
    format: str = FORMAT
    kind: str
    """The section of the settings that sums the trials up: `filter` or `evaluation`."""
    identity: dict[str, Any]
    """What all trials of the folder have in common."""
    settings: dict[str, Any]
    """What the latest run summed them up with, by key. `score` starts from these."""


class TaskEntry(Record):
    folder: str
    task: Task


@dataclass
class Results:
    """An open results folder. It reads trials as they are asked for, and keeps none."""

    folder: Path
    run: Run
    tasks: dict[str, Task] = field(default_factory=dict)
    """By id: all that any run has brought here."""
    _names: dict[str, str] = field(default_factory=dict)

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / RUN).is_file():
            raise UserError(f"{folder} is not a results folder: it has no {RUN}.")
        name = RUN
        try:
            results = cls(folder, Run.model_validate_json(read_text(folder / RUN, "the run's record")))
            if results.run.format != FORMAT:
                raise UserError(f"{folder} has the format {results.run.format}; this version reads {FORMAT}.")
            name = TASKS
            for line in filter(str.strip, read_text(folder / TASKS, "the record of the tasks").split("\n")):
                entry = TaskEntry.model_validate_json(line)
                if not is_name_of(entry.folder, entry.task.id):
                    raise UserError(f"{folder / TASKS} is damaged: {entry.folder!r} is not that task's folder.")
                results.tasks[entry.task.id], results._names[entry.task.id] = entry.task, entry.folder
        except ValidationError as error:
            raise UserError(f"{folder / name} is damaged: {error.errors()[0]['msg']}.") from error
        return results

    def record(self, tasks: Iterable[Task]) -> None:
        """Store the run and its tasks, before any of their trials. A task keeps the folder that it has."""
        self.tasks |= {task.id: task for task in tasks}
        subfolders = list(BASELINE_FOLDERS.values()) if self.run.kind == "evaluation" else []
        taken = [*self._names.values(), *subfolders]
        self._names |= name_folders(self.tasks.keys() - self._names.keys(), taken)
        entries = [TaskEntry(folder=self._names[task.id], task=task) for task in self.tasks.values()]
        write_output(self.folder / TASKS, "".join(f"{entry.model_dump_json()}\n" for entry in entries))
        write_output(self.folder / RUN, json.dumps(self.run.model_dump(), indent=2) + "\n")

    def set_aside(self, task_id: str) -> None:
        """Move a task's trials into `OUTDATED`, and forget the task."""
        trials, kept = self.folder / self._names.pop(task_id), self.folder / OUTDATED
        del self.tasks[task_id]
        if trials.exists():
            make_folder(kept, "the folder")
            if (kept / trials.name).exists():
                set_aside(kept / trials.name)
            trials.rename(kept / trials.name)

    def remove_partial_files(self) -> None:
        """Delete the scratch files that a killed run left among the trials."""
        for name in self._names.values():
            for path in (self.folder / name).glob(".*.part"):
                if _PARTIAL_FILE.fullmatch(path.name):
                    path.unlink(missing_ok=True)

    def path(self, task_id: str, trial_idx: int) -> Path:
        return self.folder / self._names[task_id] / f"trial_{trial_idx}.json"

    def trial(self, task_id: str, trial_idx: int) -> Trial | None:
        trial = Trial.load(self.path(task_id, trial_idx)) if task_id in self._names else None
        return trial if trial and (trial.instance_id, trial.trial_idx) == (task_id, trial_idx) else None

    def trials(self, task_id: str, count: int | None = None) -> Iterator[Trial]:
        """The task's whole trials in order, errors included; with a `count`, those among its first that many."""
        for trial_idx in self.numbers(task_id) if count is None else range(count):
            trial = self.trial(task_id, trial_idx)
            if trial:
                yield trial

    def numbers(self, task_id: str) -> list[int]:
        """The numbers of the task's trial files, whole or not."""
        paths = (self.folder / self._names[task_id]).glob("trial_*.json") if task_id in self._names else ()
        matches = [TRIAL_FILE.fullmatch(path.name) for path in paths]
        return sorted(int(match[1]) for match in matches if match)


def read_trials(folder: Path) -> Iterator[Trial]:
    """Every whole trial of a results folder, errors included, task by task."""
    results = Results.open(folder)
    for task_id in results.tasks:
        yield from results.trials(task_id)
