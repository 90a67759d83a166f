"""An evaluation's metrics, as a pure function of its trials."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

from pydantic import Field

from contextpilot.batch.evaluation.statistics import Estimate, accuracy, paired_difference
from contextpilot.batch.results import Results
from contextpilot.batch.trial import Trial
from contextpilot.rollout.tree import Record
from contextpilot.tasks.task import Task

FORMAT = "contextpilot.evaluation/1"
MEANS = ("turns", "peak_context", "total_tokens", "generated_tokens")
NO_CATEGORY = "(none)"


@dataclass(frozen=True, slots=True)
class TrialOutcome:
    """What is kept of a scored trial. Forced cleanups are no turns, and cost no request."""

    solved: bool
    stop_reason: str
    turns: int
    peak_context: int
    total_tokens: int
    generated_tokens: int

    @classmethod
    def of(cls, trial: Trial) -> Self:
        sampled = [node for node in trial.tree.nodes if not node.inserted]
        prompts, generated = [node.tokens_before for node in sampled], sum(len(node.output) for node in sampled)
        return cls(
            bool(trial.solved), str(trial.stop_reason), len(sampled), max(prompts), sum(prompts) + generated, generated
        )


Outcomes = Mapping[str, Sequence[TrialOutcome]]
"""By task id."""


class SystemMetrics(Record):
    """The metrics of the agent or the baseline. Unscored trials are in no mean."""

    scored_tasks: int
    scored: int
    unscored: int
    accuracy: Estimate | None = None
    turns: float | None = None
    peak_context: float | None = None
    total_tokens: float | None = None
    generated_tokens: float | None = None
    stop_reasons: dict[str, int] = Field(default_factory=dict)


class Group(Record):
    tasks: int
    agent: SystemMetrics
    baseline: SystemMetrics | None = None
    paired_tasks: int = 0
    difference: Estimate | None = None
    """The agent's accuracy less the baseline's, on the tasks that both have a scored trial of."""


class Report(Record):
    format: str = FORMAT
    trials: int
    overall: Group
    categories: dict[str, Group]
    run: dict[str, Any]
    """The policy and the settings that the metrics stand for."""


def build_report(tasks: Sequence[Task], trials: int, agent: Results, baseline: Results | None = None) -> Report:
    ids = [task.id for task in tasks]
    ours, theirs = _outcomes(agent, ids, trials), _outcomes(baseline, ids, trials) if baseline else None
    by_category: dict[str, list[str]] = defaultdict(list)
    if any(task.category for task in tasks):
        for task in tasks:
            by_category[task.category or NO_CATEGORY].append(task.id)
    return Report(
        trials=trials,
        overall=_group(ids, trials, ours, theirs),
        categories={name: _group(members, trials, ours, theirs) for name, members in sorted(by_category.items())},
        run=agent.run.identity,
    )


def _outcomes(results: Results, ids: Iterable[str], trials: int) -> Outcomes:
    return {
        task_id: [TrialOutcome.of(trial) for trial in results.trials(task_id, trials) if trial.completed]
        for task_id in ids
    }


def _group(ids: Sequence[str], trials: int, agent: Outcomes, baseline: Outcomes | None) -> Group:
    ours = [agent[task_id] for task_id in ids]
    if baseline is None:
        return Group(tasks=len(ids), agent=_metrics(ours, trials))
    theirs = [baseline[task_id] for task_id in ids]
    differences = [_rate(one) - _rate(other) for one, other in zip(ours, theirs, strict=True) if one and other]
    return Group(
        tasks=len(ids),
        agent=_metrics(ours, trials),
        baseline=_metrics(theirs, trials),
        paired_tasks=len(differences),
        difference=paired_difference(differences) if differences else None,
    )


def _metrics(tasks: Sequence[Sequence[TrialOutcome]], trials: int) -> SystemMetrics:
    scored = [task for task in tasks if task]
    outcomes = [outcome for task in scored for outcome in task]
    metrics = SystemMetrics(
        scored_tasks=len(scored), scored=len(outcomes), unscored=len(tasks) * trials - len(outcomes)
    )
    if not outcomes:
        return metrics
    return metrics.model_copy(
        update={
            "accuracy": accuracy([[outcome.solved for outcome in task] for task in scored]),
            **{name: fmean(getattr(outcome, name) for outcome in outcomes) for name in MEANS},
            "stop_reasons": dict(Counter(outcome.stop_reason for outcome in outcomes).most_common()),
        }
    )


def _rate(outcomes: Sequence[TrialOutcome]) -> float:
    return fmean(outcome.solved for outcome in outcomes)
