"""`contextpilot data check`: what a file holds, what a run on it needs, and its problems."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from contextpilot.checklist import refuse_any
from contextpilot.errors import Problems
from contextpilot.grading.rubric import GUIDED, last_option, rubric_problem
from contextpilot.tasks.extract import documents
from contextpilot.tasks.faults import RowFaults
from contextpilot.tasks.parsing import parse_rows
from contextpilot.tasks.task import Task

_FIRST_ROWS = 100
_SHOWN_NAMES = 8


def check_file(path: Path, *, every_row: bool, columns: Mapping[str, str]) -> None:
    if path.suffix.lower() in documents.SUFFIXES and not path.is_dir():
        print(f"{path}: a document of {len(documents.read_document(path)):,} characters.")
    else:
        _check_tasks(path, math.inf if every_row else _FIRST_ROWS, columns)
    print("No problems.")


def _check_tasks(path: Path, first_rows: float, columns: Mapping[str, str]) -> None:
    summary, rubrics, problems = _Summary(), RowFaults(first_rows), []
    try:
        for row in parse_rows(path, RowFaults(first_rows), columns):
            task, problem = row.task, rubric_problem(row.task)
            if problem:
                rubrics.add(f"{row.file}, row {row.number}: {problem}", cause=task.rubric)
            else:
                summary.add(task, row.content.chars)
    except Problems as found:
        problems = found.problems
    problems += rubrics.problems("Rows with a bad rubric")
    if summary.rows:
        print(f"{path}: {_counted(summary.rows, 'good row')}", *summary.lines(), sep="\n  ", flush=True)
    refuse_any([f"{each} --all names them." if each.endswith(" more.") else each for each in problems])


class _Summary:
    def __init__(self) -> None:
        self.rows = self._guided = 0
        self._ids: set[str] = set()
        self._chars: dict[str, int] = {}
        self._categories: Counter[str] = Counter()
        self._open: list[str] = []

    def add(self, task: Task, chars: int) -> None:
        self.rows += 1
        self._ids.add(task.id)
        self._chars[task.document.digest] = chars
        self._categories.update(filter(None, [task.category]))
        self._guided += task.rubric in GUIDED
        if not last_option(task):
            self._open.append(task.origin)

    def lines(self) -> Iterator[str]:
        sizes = self._chars.values()
        span = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
        yield f"{_counted(len(self._ids), 'task')} on {_counted(len(sizes), 'document')} of {span} characters."
        if self.rows > len(self._ids):
            yield f"Rows that repeat an earlier task: {self.rows - len(self._ids):,}."
        if self._categories:
            shown = ", ".join(f"{name} ({count:,})" for name, count in self._categories.most_common(_SHOWN_NAMES))
            yield f"Categories: {shown}{', ...' if len(self._categories) > _SHOWN_NAMES else '.'}"
        if not self._open:
            yield "Every answer is an option's letter, so a run needs no judge."
            return
        yield (
            f"{_counted(len(self._open), 'open answer')} (the first is {self._open[0]}), so a run needs a judge "
            "(OPENAI_BASE_URL and OPENAI_MODEL) or CONTEXTPILOT_GRADER=exact."
        )
        if self._guided:
            yield f"Of those, with a rubric that only a judge can follow: {self._guided:,}."


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
