"""Loads and checks the tasks that RL and SFT train on."""

import logging
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

from contextpilot.checklist import Checklist, any_failed
from contextpilot.files import expand_home
from contextpilot.tasks.reader import stream_tasks
from contextpilot.tasks.task import Task

logger = logging.getLogger(__name__)

Files = str | Sequence[str]
ColumnNames = Mapping[str, str | None] | None

# The checks and verl's dataset both ask, and a file may hold gigabytes.
_read: dict[tuple[Path, str], list[Task]] = {}


def load_tasks(files: Files, document_dir: str, at_most: int = -1, columns: ColumnNames = None) -> list[Task]:
    """The tasks of all files, or a fixed random sample of them."""
    tasks: list[Task] = []
    for path in _paths(files):
        if (path, document_dir) not in _read:
            _read_into([], path, document_dir, columns, store=True)
        tasks += _read[path, document_dir]
    return _sample(tasks, at_most)


class TaskFiles:
    """Checks every row of each file, once, and keeps the good rows for the checks that follow."""

    def __init__(self, checks: Checklist, document_dir: str, *, store: bool, columns: ColumnNames = None) -> None:
        self._checks = checks
        self._columns = columns
        self._document_dir = document_dir
        self._store = store
        self._good: dict[Path, list[Task]] = {}
        self._results: dict[Path, object] = {}

    def check(self, files: Files | None, key: str, at_most: object) -> list[Task]:
        """If any row of `files` is bad, their `key` fails, and all the others are returned."""
        if not files:
            self._checks.refuse(key, f"{key} names no task file.")
            return []
        paths = _paths(files)
        for path in paths:
            if path not in self._good:
                self._good[path] = []
                self._results[path] = self._checks.run(f"every row of {path}", self._check_file, path)
        tasks = [task for path in paths for task in self._good[path]]
        if any_failed(*(self._results[path] for path in paths)):
            self._checks.refuse(key)
            return tasks
        return _sample(tasks, at_most) if isinstance(at_most, int) else tasks

    def _check_file(self, path: Path) -> None:
        _read_into(self._good[path], path, self._document_dir, self._columns, store=self._store)


def _paths(files: Files) -> list[Path]:
    names = [files] if isinstance(files, str) or not isinstance(files, Sequence) else files
    return [expand_home(str(name)).absolute() for name in names]


def _sample(tasks: list[Task], at_most: int) -> list[Task]:
    return random.Random(0).sample(tasks, at_most) if 0 < at_most < len(tasks) else tasks


def _read_into(tasks: list[Task], path: Path, document_dir: str, columns: ColumnNames, *, store: bool) -> None:
    """`tasks` has the good rows even when bad ones raise."""
    _read.pop((path, document_dir), None)
    named = {field: str(name) for field, name in (columns or {}).items() if name}
    for task in stream_tasks(path, Path(document_dir), store=store, columns=named):
        tasks.append(task)
    _read[path, document_dir] = tasks
    logger.info("Read %d tasks from %s", len(tasks), path)
