"""An evaluation's report as JSON, as CSV and as tables to print."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from contextpilot.batch.evaluation.report import MEANS, Group, Report, SystemMetrics
from contextpilot.batch.evaluation.statistics import Estimate
from contextpilot.batch.outputs import REPORT_CSV, REPORT_JSON, write_csv, write_output
from contextpilot.batch.tally import as_text
from contextpilot.rollout.tree import StopReason

_REASONS = tuple(reason for reason in get_args(StopReason) if reason != "service_failure")
_COLUMNS = (
    *("format", "system", "category", "tasks", "scored_tasks", "scored", "unscored", "accuracy", "low", "high"),
    *MEANS,
    *(f"stop_{reason}" for reason in _REASONS),
)


def save_report(report: Report, folder: Path) -> None:
    table: list[Sequence[object]] = [_COLUMNS]
    for category, group in (("", report.overall), *report.categories.items()):
        for row in _csv_rows(group):
            row |= {"format": report.format, "category": as_text(category), "tasks": group.tasks}
            table.append([row.get(column) for column in _COLUMNS])
    write_csv(folder / REPORT_CSV, table)
    write_output(folder / REPORT_JSON, report.model_dump_json(indent=2) + "\n")


def describe(report: Report) -> list[str]:
    """The report as the lines of two tables: accuracies by category, then means and counts."""
    systems = _systems(report.overall)
    accuracies = [["accuracy, % (95% interval)", "tasks", *systems, *(["difference"] * (len(systems) - 1))]]
    for name, group in (("all", report.overall), *((f"  {name}", each) for name, each in report.categories.items())):
        cells = [_percent(metrics.accuracy) for metrics in _systems(group).values()]
        difference = [_percent(group.difference, "+")] if group.baseline else []
        accuracies.append([name if name.isprintable() else ascii(name), str(group.tasks), *cells, *difference])

    both = list(systems.values())
    means = [["mean of a trial", *systems]]
    means += [[name.replace("_", " "), *(_mean(getattr(metrics, name)) for metrics in both)] for name in MEANS]
    counts = [[f"trials, {report.trials} a task", *systems]]
    counts += [[reason, *(str(metrics.stop_reasons.get(reason, 0)) for metrics in both)] for reason in _REASONS]
    counts.append(["unscored", *(str(metrics.unscored) for metrics in both)])
    return [*_aligned(accuracies), "", *_aligned([*means, [""] * len(means[0]), *counts])]


def _systems(group: Group) -> dict[str, SystemMetrics]:
    return {"agent": group.agent} | ({"baseline": group.baseline} if group.baseline else {})


def _csv_rows(group: Group) -> Iterator[dict[str, Any]]:
    for system, metrics in _systems(group).items():
        stops = {f"stop_{reason}": metrics.stop_reasons.get(reason, 0) for reason in _REASONS}
        plain = metrics.model_dump(exclude={"accuracy", "stop_reasons"})
        yield {"system": system} | plain | _csv_estimate(metrics.accuracy) | stops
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
