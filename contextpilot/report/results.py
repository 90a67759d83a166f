"""The view of a filter's or an evaluation's folder: pass counts, the band, and each task's trials."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contextpilot.batch.evaluation.statistics import accuracy
from contextpilot.batch.names import is_name_of
from contextpilot.batch.results import BASELINE, RUN, TRIAL_FILE, Run
from contextpilot.batch.tally import as_text
from contextpilot.batch.trial import Trial
from contextpilot.report import records
from contextpilot.report.page import Page
from contextpilot.report.reading import Damaged, check_tree, parse, read_bytes
from contextpilot.report.sampling import in_turn, spread_out
from contextpilot.report.trees import Origin, describe_failure, finite
from contextpilot.settings.loading.secrets import redact


@dataclass
class _System:
    """The trials of the agent, or of the baseline."""

    name: str
    folder: Path
    run: Run | None
    tasks: dict[str, dict[str, Any]]
    """By the name of their folder."""


def is_results(path: Path) -> bool:
    return (path / RUN).is_file() or any(path.glob("*/trial_*.json"))


def results_view(page: Page, folder: Path) -> dict[str, Any]:
    folders = {"agent": folder} | ({"baseline": folder / BASELINE} if (folder / BASELINE / RUN).is_file() else {})
    systems = [
        _System(name, path, records.read_run(page, path), records.listed_tasks(page, path))
        for name, path in folders.items()
    ]
    for system, number, path in in_turn([(each, *file) for file in _trial_files(each.folder)] for each in systems):
        with page.skipping(path):
            _add_trial(page, system, number, path)
    parts = [trial["part"] for system in systems for task in system.tasks.values() for trial in task["trials"]]
    if not all(parts):
        page.notes.append(
            f"Every trial is counted and listed, but only a sample of {sum(map(bool, parts)):,} of the {len(parts):,} "
            f"can be opened, spread evenly over the tasks, to stay near --megabytes {page.budget / 1e6:g}. "
            "Any other opens with: contextpilot view FILE"
        )
    return {"view": "results", "systems": [_describe(page, system) for system in systems]}


def origin_of_trial(page: Page, path: Path) -> Origin:
    folder = path.parent.parent
    return records.origin(page, folder, records.read_run(page, folder) if (folder / RUN).exists() else None)


def _add_trial(page: Page, system: _System, number: int, path: Path) -> None:
    trial = parse(Trial, read_bytes(path))
    tree = check_tree(trial.tree)
    if trial.trial_idx != number or not is_name_of(path.parent.name, trial.instance_id):
        raise Damaged("it holds another trial than its name says")
    task = system.tasks.setdefault(path.parent.name, records.new_task(tree.task_id, tree.question, tree.truth))
    part = None if page.is_full else page.add_tree(tree, path, records.origin(page, system.folder, system.run))
    task["trials"].append(_trial(trial) | {"file": page.name(path), "part": part})


def _describe(page: Page, system: _System) -> dict[str, Any]:
    run, folder, tasks = system.run, system.folder, system.tasks
    trials, band = records.counting(run)
    if trials is None:
        trials = max((trial["number"] + 1 for task in tasks.values() for trial in task["trials"]), default=0)
        page.notes.append(f"With no whole {RUN}, the band is unknown, and the trials a task are taken to be {trials}.")
    summed = records.summed_up(page, folder)
    for task in tasks.values():
        verdicts = [each["solved"] for each in task["trials"] if each["number"] < trials and not each["failure"]]
        task |= {"passed": sum(verdicts), "scored": len(verdicts)}
        task["counted"] = summed is None or as_text(task["id"]) in summed
    scored = [[at < t["passed"] for at in range(t["scored"])] for t in tasks.values() if t["counted"] and t["scored"]]
    return {
        "name": system.name,
        "kind": run and run.kind,
        "model": run and redact(str(run.identity.get("the policy's model", ""))),
        "trials": trials,
        "band": [band[0], band[-1]] if band else None,
        "finished": summed is not None,
        "accuracy": accuracy(scored).model_dump() if scored else None,
        "tasks": list(tasks.values()),
    }


def _trial_files(folder: Path) -> Iterator[tuple[int, Path]]:
    """With their numbers: each task's first, then each one's second."""
    by_task = defaultdict(list)
    for path in sorted(folder.glob("*/trial_*.json")):
        if named := TRIAL_FILE.fullmatch(path.name):
            by_task[path.parent].append((int(named[1]), path))
    return in_turn(spread_out([sorted(files) for files in by_task.values()]))


def _trial(trial: Trial) -> dict[str, Any]:
    return {
        "number": trial.trial_idx,
        "solved": trial.solved,
        "reward": finite(trial.reward),
        "answer": trial.answer,
        "stop_reason": trial.stop_reason,
        "failure": None if trial.completed else describe_failure(trial.error) or "It has no verdict.",
        "turns": sum(not node.inserted for node in trial.tree.nodes),
        "peak": max(node.tokens_before for node in trial.tree.nodes),
    }
