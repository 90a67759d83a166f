"""What a results folder records besides its trials. Unlike a run that resumes, a report gets by without them."""

import csv
import io
from pathlib import Path
from typing import Any

from contextpilot.batch.results import FORMAT, RUN, SUMMARY, TASKS, TOKENIZER, Run, TaskEntry
from contextpilot.batch.tally import pass_counts
from contextpilot.report.page import Page
from contextpilot.report.reading import Damaged, parse, read_bytes
from contextpilot.report.trees import Origin


def read_run(page: Page, folder: Path) -> Run | None:
    with page.skipping(folder / RUN):
        if (run := parse(Run, read_bytes(folder / RUN))).format != FORMAT:
            raise Damaged(f"its format is not {FORMAT}")
        return run
    return None


def counting(run: Run | None) -> tuple[int | None, range | None]:
    """The trials a task and the band, as the folder was last summed up."""
    settings = run.settings if run else {}
    trials, least, most = (
        value if type(value := settings.get(f"contextpilot.{key}")) is int else None
        for key in ("batch.trials", "filter.min_solved", "filter.max_solved")
    )
    return trials, None if trials is None or least is None else pass_counts(trials, least, most)


def origin(page: Page, folder: Path, run: Run | None) -> Origin:
    identity = run.identity if run else {}
    cleanup, stop = (identity.get(f"contextpilot.limits.{name}_tokens") for name in ("cleanup", "stop"))
    has_thresholds = type(cleanup) is int and type(stop) is int and "the baseline's prompt" not in identity
    return Origin(
        thresholds=(cleanup, stop) if has_thresholds and cleanup and stop else None,
        vocabulary=page.vocabulary_at(folder / TOKENIZER) if (folder / TOKENIZER).exists() else lambda: None,
        chat=identity.get("the policy's api") == "chat",
    )


def listed_tasks(page: Page, folder: Path) -> dict[str, dict[str, Any]]:
    lines, tasks = list[bytes](), {}
    with page.skipping(folder / TASKS):
        lines = read_bytes(folder / TASKS).split(b"\n")
    for number, line in enumerate(lines, start=1):
        with page.skipping(folder / TASKS, number):
            if line.strip():
                task = (entry := parse(TaskEntry, line)).task
                tasks[entry.folder] = new_task(task.id, task.question, task.answer) | {"category": task.category}
    return tasks


def summed_up(page: Page, folder: Path) -> set[str] | None:
    """The latest run's tasks, which INSTANCES_FILE may have narrowed. None until that run has ended."""
    if (path := folder / SUMMARY).exists():
        with page.skipping(path):
            try:
                rows = list(csv.reader(io.StringIO(read_bytes(path).decode(), newline="")))
            except (UnicodeDecodeError, csv.Error) as error:
                raise Damaged("it is not CSV") from error
            if not rows or rows[0][:1] != ["instance_id"] or any(len(row) != len(rows[0]) for row in rows):
                raise Damaged("it is cut off, or not a summary")
            return {row[0] for row in rows[1:]}
    return None


def new_task(task_id: str, question: str, truth: str) -> dict[str, Any]:
    return {"id": task_id, "question": question, "truth": truth, "trials": []}
