"""The filter's input and output files, and their checks."""

from collections.abc import Sequence
from pathlib import Path

from contextpilot.batch.results import RUN, SUMMARY, TASKS, TOKENIZER
from contextpilot.batch.tally import some_ids
from contextpilot.errors import UserError
from contextpilot.files import check_writable, expand_home
from contextpilot.settings import Settings
from contextpilot.tasks import selection
from contextpilot.tasks.ids import read_ids
from contextpilot.tasks.reader import stream_tasks
from contextpilot.tasks.task import Task

DOCUMENTS = ".documents"
_SELECTED = "selected.parquet"


def input_of(settings: Settings) -> Path:
    if not settings.filter.train_index:
        raise UserError("Set TRAIN_INDEX to the task file to filter.")
    return expand_home(settings.filter.train_index)


def output_of(settings: Settings, folder: Path) -> Path:
    return expand_home(settings.filter.output_index or folder / _SELECTED)


def read_input(source: Path, folder: Path, tasks: dict[str, Task]) -> None:
    """Fills `tasks`, which has the good rows even when bad ones raise. No document is stored yet."""
    _refuse_our_own(source, folder, "The task file")
    for task in stream_tasks(source, folder / DOCUMENTS, store=False):
        tasks.setdefault(task.id, task)


def choose_tasks(tasks: Sequence[Task], instances_file: str | None) -> list[Task]:
    """Those that the file lists, in the order of `tasks`."""
    if not instances_file or not (ids := read_ids(instances_file)):
        return list(tasks)
    known, wanted = {task.id for task in tasks}, set(ids)
    if unknown := [task_id for task_id in ids if task_id not in known]:
        raise UserError(
            f"INSTANCES_FILE {instances_file} has ids that match no task: {some_ids(unknown)}. "
            f"The first task's id is {tasks[0].id!r}."
        )
    return [task for task in tasks if task.id in wanted]


def check_output(source: Path, output: Path, folder: Path) -> None:
    if output.resolve() == source.resolve() or (output.exists() and source.exists() and output.samefile(source)):
        raise UserError(f"OUTPUT_INDEX {output} is the input, TRAIN_INDEX, which it would overwrite.")
    _refuse_our_own(output, folder, "OUTPUT_INDEX")
    if output.is_dir() or folder.resolve().is_relative_to(output.resolve()):
        raise UserError(f"OUTPUT_INDEX {output} is a folder; it must name a file.")
    selection.check_selection(source, output)
    check_writable(output.parent, "the folder of OUTPUT_INDEX")


def store_documents(source: Path, folder: Path, tasks: Sequence[Task]) -> None:
    """Copies these tasks' inline documents out of the input, for episodes to read when their turn comes."""
    store = (folder / DOCUMENTS).resolve()
    wanted = {task.document.path for task in tasks if task.document.path.parent == store}
    missing, rows = set(wanted), stream_tasks(source, store)
    while missing and (task := next(rows, None)):
        missing.discard(path := task.document.path)
        if path.parent == store and path not in wanted:
            path.unlink(missing_ok=True)


def _refuse_our_own(path: Path, folder: Path, what: str) -> None:
    if path.resolve() in [(folder / name).resolve() for name in (RUN, TASKS, SUMMARY, TOKENIZER)]:
        raise UserError(f"{what} {path} has the name of one of the results folder's own files.")
