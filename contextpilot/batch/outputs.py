"""The files of a results folder, and how they are written."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.files import write_text

RUN, TASKS, TOKENIZER, SUMMARY = "run.json", "run.tasks.jsonl", "run.tokenizer.json", "summary.csv"
REPORT_JSON, REPORT_CSV, BASELINE = "evaluation.json", "evaluation.csv", "baseline"


def write_output(path: Path, text: str) -> None:
    """Write the whole file or none of it."""
    try:
        write_text(path, text)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    table = io.StringIO()
    csv.writer(table).writerows(rows)
    write_output(path, table.getvalue())
