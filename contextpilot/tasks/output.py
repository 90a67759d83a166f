"""A file of tasks that a `data` command writes, as parquet or JSONL, and how the command knows its earlier one."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from contextpilot.errors import UserError
from contextpilot.tasks.formats.json_writer import write_json_rows
from contextpilot.tasks.limits import ROW_CHARS
from contextpilot.tasks.sources import are_siblings, check_destination
from contextpilot.tasks.task import Task
from contextpilot.tasks.writer import first_row_of_ours, full_row, write_rows

_SUFFIXES = (".parquet", ".jsonl")


def check_output(out: Path, *sources: Path) -> None:
    if out.suffix not in _SUFFIXES:
        raise UserError(f"The output {out} must be named *.parquet or *.jsonl.")
    for source in sources:
        check_destination(out, source)


def refuse_sibling_shard(source: Path, out: Path, command: str) -> None:
    """Refuse what a shell makes of `data/*.parquet` when there are two shards."""
    if out.exists() and are_siblings(source, out):
        raise UserError(
            f"The output {out} is another shard of the input's data set, and would be lost. To read all the "
            f"shards, give their folder or a glob in quotes: contextpilot data {command} "
            f"'{source.parent}/*{out.suffix}' OUT. To replace it, delete it first."
        )


def write_tasks(tasks: Iterable[tuple[Task, str]], out: Path, command: str, *, replace: bool) -> int:
    """Write tasks with their documents, and return how many. Without `replace`, a file at `out` is set aside."""

    def row(task: Task, document: str) -> dict[str, Any]:
        fields = full_row(task, document=document)
        fields["extra_info"]["made_by"] = command
        return fields

    write = write_rows if out.suffix == ".parquet" else write_json_rows
    return write((row(*pair) for pair in tasks), out, is_earlier_output=lambda _: replace)


def earlier_first_row(out: Path, command: str) -> dict[str, Any] | None:
    """Return the first row of `out` if this command wrote that file, and else None."""
    row = first_row_of_ours(out) if out.suffix == ".parquet" else _first_line(out)
    extra = row.get("extra_info") if isinstance(row, dict) else None
    if not isinstance(extra, dict):
        return None
    # The first release marked no file, and only its `convert` wrote a rubric.
    unmarked = "convert" if "rubric" in extra and out.suffix == ".parquet" else None
    return row if extra.get("made_by", unmarked) == command else None


def holds_task(row: dict[str, Any], task: Task) -> bool:
    """Whether a row is that of `task`. An id alone does not tell, since each split may count from 0."""
    expected = full_row(task, document="")
    has_same_text = all(row.get(key) == expected[key] for key in ("prompt", "reward_model"))
    return has_same_text and row["extra_info"].get("instance_id") == task.id


def _first_line(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return json.loads(file.readline(ROW_CHARS))
    except (OSError, ValueError, RecursionError):
        return None  # It is absent, or a user's own file.
