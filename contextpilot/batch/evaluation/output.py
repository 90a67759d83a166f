"""An evaluation's report as JSON, as CSV and as tables to print."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from contextpilot.batch.evaluation.report import MEANS, Figures, Group, Report
from contextpilot.batch.evaluation.statistics import Estimate
from contextpilot.batch.tally import as_text
from contextpilot.errors import UserError
from contextpilot.files import write_text
from contextpilot.rollout.tree import StopReason

JSON, CSV = "evaluation.json", "evaluation.csv"
_REASONS = tuple(reason for reason in get_args(StopReason) if reason != "service_failure")
_COLUMNS = (
    *("format", "system", "category", "tasks", "scored_tasks", "scored", "unscored", "accuracy", "low", "high"),
    *MEANS,
    *(f"stop_{reason}" for reason in _REASONS),
)


def save_report(report: Report, folder: Path) -> None:
    table = io.StringIO()
    writer = csv.DictWriter(table, _COLUMNS)
    writer.writeheader()
    for category, group in (("", report.overall), *report.categories.items()):
        shared = {"format": report.format, "category": as_text(category), "tasks": group.tasks}
        writer.writerows(shared | row for row in _csv_rows(group))
    try:
        write_text(folder / CSV, table.getvalue())
        write_text(folder / JSON, report.model_dump_json(indent=2) + "\n")
    except OSError as error:
        raise UserError(f"Cannot write the report in {folder}: {error.strerror}.") from error


def describe(report: Report) -> list[str]:
    systems = _systems(report.overall)
    accuracies = [["accuracy, % (95% interval)", "tasks", *systems, *(["difference"] * (len(systems) - 1))]]
    for name, group in (("all", report.overall), *((f"  {name}", each) for name, each in report.categories.items())):
        cells = [_percent(figures.accuracy) for figures in _systems(group).values()]
        difference = [_percent(group.difference, "+")] if group.baseline else []
        accuracies.append([name if name.isprintable() else ascii(name), str(group.tasks), *cells, *difference])

    both = list(systems.values())
    means = [["mean of a trial", *systems]]
    means += [[name.replace("_", " "), *(_mean(getattr(figures, name)) for figures in both)] for name in MEANS]
    counts = [[f"trials, {report.trials} a task", *systems]]
    counts += [[reason, *(str(figures.stop_reasons.get(reason, 0)) for figures in both)] for reason in _REASONS]
    counts.append(["unscored", *(str(figures.unscored) for figures in both)])
    return [*_aligned(accuracies), "", *_aligned([*means, [""] * len(means[0]), *counts])]


def _systems(group: Group) -> dict[str, Figures]:
    return {"agent": group.agent} | ({"baseline": group.baseline} if group.baseline else {})


def _csv_rows(group: Group) -> Iterator[dict[str, Any]]:
    for system, figures in _systems(group).items():
        stops = {f"stop_{reason}": figures.stop_reasons.get(reason, 0) for reason in _REASONS}
        plain = figures.model_dump(exclude={"accuracy", "stop_reasons"})
        yield {"system": system} | plain | _csv_estimate(figures.accuracy) | stops
    if group.baseline:
        yield {"system": "difference", "scored_tasks": group.paired_tasks} | _csv_estimate(group.difference)


def _csv_estimate(estimate: Estimate | None) -> dict[str, Any]:
    return {"accuracy": estimate.value, "low": estimate.low, "high": estimate.high} if estimate else {}


def _percent(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None:
        return "-"
    value, low, high = (f"{100 * share:{sign}.1f}" for share in (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})"


def _mean(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["   ".join((row[0].ljust(first), *map(str.rjust, row[1:], others))).rstrip() for row in rows]
