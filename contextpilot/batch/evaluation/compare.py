"""`contextpilot compare`: the difference between two results folders, paired by task."""

from pathlib import Path

from contextpilot.batch.evaluation.output import aligned, means_table, percent
from contextpilot.batch.evaluation.report import Outcomes, SystemMetrics, gains, scored_outcomes, system_metrics
from contextpilot.batch.evaluation.statistics import Estimate, paired_difference
from contextpilot.batch.results import Results
from contextpilot.batch.resume import task_differences
from contextpilot.batch.tally import some_ids
from contextpilot.errors import UserError
from contextpilot.identity import differences
from contextpilot.rollout.tree import Record
from contextpilot.tasks.task import Task


class Comparison(Record):
    difference: float
    """B's accuracy less A's, as a share. `low` and `high` bound its 95% interval."""
    low: float
    high: float
    paired_tasks: int
    unpaired_tasks: int
    """Tasks that only one folder has a scored trial of. They are in no figure."""
    better_tasks: int
    worse_tasks: int
    a: SystemMetrics
    b: SystemMetrics
    differing_settings: list[str]

    def describe(self) -> list[str]:
        accuracies = ["accuracy, % (95% interval)", percent(self.a.accuracy), percent(self.b.accuracy)]
        heading, *means = means_table({"A": self.a, "B": self.b})
        difference = percent(Estimate(value=self.difference, low=self.low, high=self.high), "+")
        lines = [*aligned([heading, accuracies, *means]), ""]
        lines.append(f"B less A, in points: {difference}, on {self.paired_tasks} paired tasks.")
        lines.append(f"B does better on {self.better_tasks} of them, and worse on {self.worse_tasks}.")
        if self.unpaired_tasks:
            lines.append(f"Left out, since only one folder has a scored trial of them: {self.unpaired_tasks} tasks.")
        if self.differing_settings:
            lines.append(f"The runs differ in: {'; '.join(self.differing_settings)}.")
        return lines


def compare(folder_a: Path, folder_b: Path) -> Comparison:
    a, b = Results.open(folder_a), Results.open(folder_b)
    outcomes_a, outcomes_b = _scored(a), _scored(b)
    ids = [task_id for task_id in outcomes_a if task_id in outcomes_b]
    if not ids:
        raise UserError(f"{folder_a} and {folder_b} have no task in common that both have a scored trial of.")
    check_same_tasks(a, b)
    by_task = gains(ids, outcomes_b, over=outcomes_a)
    estimate = paired_difference(by_task)
    return Comparison(
        difference=estimate.value,
        low=estimate.low,
        high=estimate.high,
        paired_tasks=len(ids),
        unpaired_tasks=len(outcomes_a.keys() ^ outcomes_b.keys()),
        better_tasks=sum(gain > 0 for gain in by_task),
        worse_tasks=sum(gain < 0 for gain in by_task),
        a=system_metrics([outcomes_a[task_id] for task_id in ids], _trials(a)),
        b=system_metrics([outcomes_b[task_id] for task_id in ids], _trials(b)),
        differing_settings=differences(a.run.identity, b.run.identity),
    )


def check_same_tasks(a: Results, b: Results) -> None:
    """Refuse folders in which one id stands for two questions. The documents may differ, as in their length."""
    clashes = [task.id for task in a.tasks.values() if not _is_same_question(task, b.tasks.get(task.id, task))]
    if clashes:
        raise UserError(
            f"{a.folder} and {b.folder} cannot be paired: these ids have another question or answer in each: "
            f"{some_ids(clashes)}."
        )


def _is_same_question(one: Task, other: Task) -> bool:
    return not {"question", "answer"}.intersection(task_differences(one, other))


def _scored(results: Results) -> Outcomes:
    outcomes = scored_outcomes(results, results.tasks.values(), _trials(results))
    return {task_id: trials for task_id, trials in outcomes.items() if trials}


def _trials(results: Results) -> int:
    return int(results.run.settings["contextpilot.batch.trials"])
