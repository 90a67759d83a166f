"""An evaluation's metrics, as a pure function of its trials."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

from pydantic import Field

from contextpilot.batch.evaluation.lengths import by_length
from contextpilot.batch.evaluation.statistics import Estimate, accuracy, paired_difference
from contextpilot.batch.results import Results
from contextpilot.batch.trial import Trial
from contextpilot.grading.exact import matches_exactly
from contextpilot.grading.f1 import token_f1
from contextpilot.grading.grader import is_open
from contextpilot.rollout.tree import Record
from contextpilot.tasks.task import Task

FORMAT = "contextpilot.evaluation/1"
MEANS = ("turns", "peak_context", "total_tokens", "generated_tokens")
OVERLAPS = ("exact_match", "f1")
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
    document_tokens: int | None = None
    exact_match: bool | None = None
    f1: float | None = None
    """Both are None where the answer is a choice among options."""

    @classmethod
    def of(cls, trial: Trial, task: Task) -> Self:
        sampled = [node for node in trial.tree.nodes if not node.inserted]
        prompts, generated = [node.tokens_before for node in sampled], sum(len(node.output) for node in sampled)
        answer, has_words = trial.answer or "", is_open(task)
        return cls(
            solved=bool(trial.solved),
            stop_reason=str(trial.stop_reason),
            turns=len(sampled),
            peak_context=max(prompts),
            total_tokens=sum(prompts) + generated,
            generated_tokens=generated,
            document_tokens=trial.tree.document_tokens,
            exact_match=any(matches_exactly(truth, answer) for truth in task.answers) if has_words else None,
            f1=token_f1(answer, task.answers) if has_words else None,
        )


Outcomes = Mapping[str, Sequence[TrialOutcome]]
"""By task id."""


class SystemMetrics(Record):
    """The metrics of the agent or a baseline. Unscored trials are in no mean."""

    scored_tasks: int
    scored: int
    unscored: int
    accuracy: Estimate | None = None
    exact_match: float | None = None
    f1: float | None = None
    """Both are over the tasks with open answers, whatever the grader."""
    turns: float | None = None
    peak_context: float | None = None
    total_tokens: float | None = None
    generated_tokens: float | None = None
    stop_reasons: dict[str, int] = Field(default_factory=dict)


class BaselineMetrics(SystemMetrics):
    paired_tasks: int = 0
    difference: Estimate | None = None
    """The agent's accuracy less this baseline's, on the tasks that both have a scored trial of."""


class Group(Record):
    tasks: int
    agent: SystemMetrics
    baselines: dict[str, BaselineMetrics] = Field(default_factory=dict)
    # These three repeat `baselines["truncate"]`, for programs that know of one baseline only.
    baseline: SystemMetrics | None = None
    paired_tasks: int = 0
    difference: Estimate | None = None


class Report(Record):
    format: str = FORMAT
    trials: int
    overall: Group
    categories: dict[str, Group]
    lengths: dict[int, Group] = Field(default_factory=dict)
    """By the rough number of tokens in the document."""
    run: dict[str, Any]
    """The policy and the settings that the metrics stand for."""


def build_report(tasks: Sequence[Task], trials: int, agent: Results, baselines: Mapping[str, Results]) -> Report:
    ours = scored_outcomes(agent, tasks, trials)
    theirs = {name: scored_outcomes(results, tasks, trials) for name, results in baselines.items()}
    by_category: dict[str, list[str]] = defaultdict(list)
    if any(task.category for task in tasks):
        for task in tasks:
            by_category[task.category or NO_CATEGORY].append(task.id)
    lengths = by_length({task_id: outcomes[0].document_tokens for task_id, outcomes in ours.items() if outcomes})
    return Report(
        trials=trials,
        overall=_group(list(ours), trials, ours, theirs),
        categories={name: _group(ids, trials, ours, theirs) for name, ids in sorted(by_category.items())},
        lengths={tokens: _group(ids, trials, ours, theirs) for tokens, ids in lengths.items()},
        run=agent.run.identity,
    )


def scored_outcomes(results: Results, tasks: Iterable[Task], trials: int) -> Outcomes:
    return {
        task.id: [TrialOutcome.of(trial, task) for trial in results.trials(task.id, trials) if trial.completed]
        for task in tasks
    }


def system_metrics(tasks: Sequence[Sequence[TrialOutcome]], trials: int) -> SystemMetrics:
    scored = [task for task in tasks if task]
    outcomes = [outcome for task in scored for outcome in task]
    metrics = SystemMetrics(
        scored_tasks=len(scored), scored=len(outcomes), unscored=len(tasks) * trials - len(outcomes)
    )
    if not outcomes:
        return metrics
    open_tasks = [task for task in scored if task[0].f1 is not None]
    return metrics.model_copy(
        update={
            "accuracy": accuracy([[outcome.solved for outcome in task] for task in scored]),
            **{name: fmean(_mean(task, name) for task in open_tasks) for name in OVERLAPS if open_tasks},
            **{name: _mean(outcomes, name) for name in MEANS},
            "stop_reasons": dict(Counter(outcome.stop_reason for outcome in outcomes).most_common()),
        }
    )


def gains(ids: Iterable[str], one: Outcomes, over: Outcomes) -> list[float]:
    """List `one`'s pass rate less `over`'s, for each task that both have a scored trial of."""
    return [_mean(one[each], "solved") - _mean(over[each], "solved") for each in ids if one[each] and over[each]]


def _group(ids: Sequence[str], trials: int, agent: Outcomes, baselines: Mapping[str, Outcomes]) -> Group:
    compared = {}
    for name, outcomes in baselines.items():
        differences = gains(ids, agent, over=outcomes)
        compared[name] = BaselineMetrics(
            **dict(system_metrics([outcomes[task_id] for task_id in ids], trials)),
            paired_tasks=len(differences),
            difference=paired_difference(differences) if differences else None,
        )
    truncate = compared.get("truncate")
    return Group(
        tasks=len(ids),
        agent=system_metrics([agent[task_id] for task_id in ids], trials),
        baselines=compared,
        baseline=truncate,
        paired_tasks=truncate.paired_tasks if truncate else 0,
        difference=truncate.difference if truncate else None,
    )


def _mean(outcomes: Iterable[TrialOutcome], name: str) -> float:
    return fmean(getattr(outcome, name) for outcome in outcomes)
