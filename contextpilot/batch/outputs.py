"""The files of a results folder, and how they are written without costing the user a file."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.outputs import replace_output

RUN, TASKS, TOKENIZER, SUMMARY = "run.json", "run.tasks.jsonl", "run.tokenizer.json", "summary.csv"
REPORT_JSON, REPORT_CSV = "evaluation.json", "evaluation.csv"
BENCHMARKS_CSV = "benchmarks.csv"
BASELINE_FOLDERS = {
    "truncate": "baseline",
    "retrieve": "baseline.retrieve",
    "window": "baseline.window",
    "memory": "baseline.memory",
}
SELECTED, WRITTEN_SELECTIONS = "selected.parquet", ".selections"
# How each file begins, which tells it from a user's file of that name.
_SIGNATURES = {
    TASKS: b'{"folder":',
    TOKENIZER: b'{"version":',
    SUMMARY: b"instance_id,n_completed,n_pass,n_fail,pass_rate\r\n",
    REPORT_JSON: b'{\n  "format": "contextpilot.evaluation/',
    REPORT_CSV: b"format,system,category,tasks,",
    BENCHMARKS_CSV: b"system,",
    WRITTEN_SELECTIONS: b"sha256\n",
}


def shown_name(baseline: str) -> str:
    """A baseline's name in tables, which for `truncate` is plain `baseline`."""
    return BASELINE_FOLDERS[baseline].removeprefix("baseline.")


def baseline_folders(folder: Path) -> dict[str, Path]:
    """Find the baselines whose trials lie in an evaluation's folder."""
    return {name: folder / each for name, each in BASELINE_FOLDERS.items() if (folder / each / RUN).is_file()}


def refuse_foreign_files(folder: Path, kind: str) -> None:
    """Refuse to start a run in a folder where a user's file has the name of one of its outputs."""
    names = [TASKS, TOKENIZER, SUMMARY, *([REPORT_JSON, REPORT_CSV] if kind == "evaluation" else [])]
    foreign = [name for name in names if os.path.lexists(folder / name) and not _is_ours(folder / name)]
    if foreign:
        raise UserError(
            f"{folder} is no results folder, and the run would replace your {' and '.join(foreign)} in it. "
            "Name a new folder for the results."
        )


def write_output(path: Path, text: str) -> None:
    replace_output(path, text, _is_ours)


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    table = io.StringIO()
    csv.writer(table).writerows(rows)
    write_output(path, table.getvalue())


def _is_ours(path: Path) -> bool:
    if path.name not in _SIGNATURES:  # The run's record, or a trial.
        return True
    signature = _SIGNATURES[path.name]
    try:
        with path.open("rb") as file:
            return file.read(len(signature)) == signature
    except OSError:
        return False
