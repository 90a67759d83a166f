"""The page's accuracies, differences and costs: on all tasks, by category and by document length."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from contextpilot.batch.evaluation.lengths import by_length
from contextpilot.batch.evaluation.report import NO_CATEGORY
from contextpilot.batch.evaluation.statistics import accuracy, paired_difference

Entry = dict[str, Any]
"""A system, a task or a trial, as the page lists it."""
Pairs = Sequence[tuple[int, int]]
"""Indices of systems. A difference is the first one's accuracy less the second's."""


def scored_trials(task: Entry, trials: int) -> list[Entry]:
    return [trial for trial in task["trials"] if trial["number"] < trials and not trial["failure"]]


def scores_of(systems: Sequence[Entry], agents: Sequence[Entry], pairs: Pairs) -> dict[str, Any]:
    """Score each system on the tasks and trials of the last run of its agent, which `agents` has at its index."""
    tasks: dict[str, Entry] = {}
    trials_by_system = []
    for system, agent in zip(systems, agents, strict=True):
        counted = {task["id"]: task for task in agent["tasks"] if task["counted"]}
        tasks = counted | tasks
        own = [task for task in system["tasks"] if task["id"] in counted]
        trials_by_system.append({task["id"]: scored_trials(task, agent["trials"]) for task in own})
    by_category = defaultdict(list)
    for task in tasks.values():
        by_category[task.get("category") or NO_CATEGORY].append(task["id"])
    categories = [] if set(by_category) == {NO_CATEGORY} else sorted(by_category.items())
    lengths = by_length({task["id"]: task.get("document_tokens") for task in tasks.values()})
    return {
        "scores": [
            {"category": name} | _score(trials_by_system, ids, pairs) for name, ids in [(None, [*tasks]), *categories]
        ],
        "lengths": [{"length": length} | _score(trials_by_system, ids, pairs) for length, ids in lengths.items()],
    }


def _score(trials_by_system: Sequence[dict[str, list[Entry]]], ids: Sequence[str], pairs: Pairs) -> Entry:
    listed = [[trials.get(task_id, []) for task_id in ids] for trials in trials_by_system]
    verdicts = [[[trial["solved"] for trial in task] for task in system] for system in listed]
    scored = [list(filter(None, system)) for system in verdicts]
    return {
        "tasks": len(ids),
        "accuracies": [accuracy(system).model_dump() if system else None for system in scored],
        "f1": [_mean(system, "f1") for system in listed],
        "tokens": [_mean(system, "tokens") for system in listed],
        "differences": [_difference(verdicts[one], verdicts[other]) for one, other in pairs],
    }


def _difference(one: Sequence[list[bool]], other: Sequence[list[bool]]) -> Entry | None:
    """The difference on the tasks that both have a scored trial of."""
    by_task = [fmean(ours) - fmean(theirs) for ours, theirs in zip(one, other, strict=True) if ours and theirs]
    return paired_difference(by_task).model_dump() | {"paired": len(by_task)} if by_task else None


def _mean(tasks: Sequence[list[Entry]], name: str) -> float | None:
    means = [fmean(trial[name] for trial in task) for task in tasks if task and task[0].get(name) is not None]
    return fmean(means) if means else None
