"""The task file of a filter or an evaluation."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from contextpilot.batch.results import OWN_FILES
from contextpilot.batch.tally import some_ids
from contextpilot.checklist import FAILED, Checklist
from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.tasks.ids import read_ids
from contextpilot.tasks.reader import stream_tasks
from contextpilot.tasks.task import Task

# A stored document, or a scratch file for one. Anything else in their folder is the user's.
_STORED_FILE = re.compile(r"[0-9a-f]{64}\.txt|\.[0-9a-f]{32}\.part")


@dataclass(frozen=True)
class TaskFile:
    path: Path
    documents: Path
    """Where its inline documents are copied while their trials run."""
    columns: Mapping[str, str]

    @classmethod
    def named(cls, name: str | None, folder: Path, if_unnamed: str, columns: Mapping[str, str]) -> Self:
        """`folder` is the results folder, and `if_unnamed` the error for no name."""
        if not name:
            raise UserError(if_unnamed)
        refuse_reserved_name(expand_home(name), folder, "The task file")
        return cls(expand_home(name), (folder / ".documents").resolve(), columns)

    def read_into(self, tasks: dict[str, Task]) -> None:
        """Fill `tasks` by id, so that it has the good rows even when bad ones raise."""
        for task in stream_tasks(self.path, self.documents, store=False, columns=self.columns):
            tasks.setdefault(task.id, task)

    def store_documents(self, tasks: Sequence[Task]) -> None:
        """Copy these tasks' inline documents out of the file, for episodes to read."""
        wanted = {task.document.path for task in tasks if self._is_stored(task.document.path)}
        missing = set(wanted)
        for task in stream_tasks(self.path, self.documents, columns=self.columns) if missing else ():
            path = task.document.path
            missing.discard(path)
            if self._is_stored(path) and path not in wanted:
                path.unlink(missing_ok=True)
            if not missing:
                break

    def remove_documents(self) -> None:
        for path in filter(self._is_stored, self.documents.glob("*")):
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # It is absent, or holds a user's files.
            self.documents.rmdir()

    def _is_stored(self, path: Path) -> bool:
        return path.parent == self.documents and bool(_STORED_FILE.fullmatch(path.name))


def check_tasks(checks: Checklist, source: TaskFile, instances_file: str | None = None) -> list[Task]:
    """Check every row, and return the tasks to run. After a problem, all good rows stand in for the later checks."""
    good: dict[str, Task] = {}
    read = checks.run("every row of the task file", TaskFile.read_into, source, good)
    chosen = checks.run("INSTANCES_FILE", _listed_tasks, good, instances_file, after=[read])
    return list(good.values()) if chosen is FAILED else chosen


def refuse_reserved_name(path: Path, folder: Path, what: str) -> None:
    if _resolved(path) in [_resolved(folder) / name for name in OWN_FILES]:
        raise UserError(f"{what} {path} has the name of one of the results folder's own files.")


def _resolved(path: Path) -> Path:
    """Resolve a path that the run's record will hold, which is UTF-8."""
    try:
        resolved = path.resolve()
        str(resolved).encode()
    except RuntimeError:
        raise UserError(f"{path} leads through a loop of links.") from None
    except UnicodeEncodeError:
        raise UserError(f"The path {str(resolved)!a} is not valid UTF-8. Rename it.") from None
    return resolved


def _listed_tasks(tasks: dict[str, Task], instances_file: str | None) -> list[Task]:
    """The tasks that the file lists, in the task file's order; all of them if it lists none."""
    ids = read_ids(instances_file) if instances_file else []
    unknown = [task_id for task_id in ids if task_id not in tasks]
    if unknown:
        raise UserError(
            f"INSTANCES_FILE {instances_file} has ids that match no task: {some_ids(unknown)}. "
            f"The first task's id is {next(iter(tasks))!r}."
        )
    wanted = set(ids or tasks)
    return [task for task in tasks.values() if task.id in wanted]
