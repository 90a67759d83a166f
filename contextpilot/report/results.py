"""The view of a filter's or an evaluation's folder: pass counts, the band, and each task's trials."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from contextpilot.batch.evaluation.report import NO_CATEGORY
from contextpilot.batch.evaluation.statistics import accuracy, paired_difference
from contextpilot.batch.names import is_name_of
from contextpilot.batch.results import BASELINE, RUN, SUMMARY, TOKENIZER, TRIAL_FILE, Results
from contextpilot.batch.tally import as_text, pass_counts
from contextpilot.batch.trial import Trial
from contextpilot.errors import UserError
from contextpilot.files import read_text
from contextpilot.identity import BASELINE_PROMPT, POLICY_API, POLICY_MODEL
from contextpilot.report.page import Page
from contextpilot.report.sampling import interleave, spread_out
from contextpilot.report.trees import Origin, describe_failure, for_page, peak_context
from contextpilot.settings.loading.secrets import redact


class _System:
    """The trials of the agent, or of the baseline. Unlike a run that resumes, it gets by without their records."""

    def __init__(self, page: Page, name: str, folder: Path) -> None:
        self.page, self.name, self.folder = page, name, folder
        self.kind, self.identity, self.settings = None, dict[str, Any](), dict[str, Any]()
        self.tasks: dict[str, dict[str, Any]] = {}
        with page.skipping():
            results = Results.open(folder)
            self.kind, self.identity, self.settings = results.run.kind, results.run.identity, results.run.settings
            has_categories = any(task.category for task in results.tasks.values())
            for task in results.tasks.values():
                category = task.category or (NO_CATEGORY if has_categories else None)
                self._task(task.id, task.question, task.answer).update(
                    category=category, other_answers=list(task.other_answers)
                )

    def origin(self, number: int) -> Origin:
        cleanup, stop = (self.identity.get(f"contextpilot.limits.{name}_tokens") for name in ("cleanup", "stop"))
        is_baseline = self.name == "baseline" or BASELINE_PROMPT in self.identity
        return Origin(
            thresholds=(cleanup, stop) if type(cleanup) is int and type(stop) is int and not is_baseline else None,
            tokenizer=self.folder / TOKENIZER if (self.folder / TOKENIZER).exists() else None,
            chat=self.identity.get(POLICY_API) == "chat",
            label=f"baseline trial {number}" if is_baseline else f"trial {number}",
        )

    def trial_files(self) -> Iterator[tuple["_System", int, Path]]:
        """The trials' numbers and files in sampling order: each task's first, then each one's second."""
        by_task = defaultdict(list)
        for path in sorted(self.folder.glob("*/trial_*.json")):
            if named := TRIAL_FILE.fullmatch(path.name):
                by_task[path.parent].append((self, int(named[1]), path))
        return interleave(spread_out([sorted(files) for files in by_task.values()]))

    def add_trial(self, number: int, path: Path) -> None:
        trial = Trial.load(path)
        if trial is None or trial.trial_idx != number or not is_name_of(path.parent.name, trial.instance_id):
            raise UserError(f"{path} is not a whole trial, or is another than its name says.")
        part = None if self.page.is_full else self.page.add_tree(trial.tree, path, self.origin(number))
        task = self._task(trial.instance_id, trial.tree.question, trial.tree.truth)
        task["trials"].append(_trial_summary(trial) | {"file": self.page.name(path), "part": part})

    def verdicts(self, task_id: str, trials: int) -> list[bool]:
        """Whether each scored trial among a task's first `trials` solved it."""
        listed = self.tasks[task_id]["trials"] if task_id in self.tasks else []
        return [trial["solved"] for trial in listed if trial["number"] < trials and not trial["failure"]]

    def describe(self) -> dict[str, Any]:
        trials, band = self._trials_and_band()
        last_run_ids = None
        with self.page.skipping():
            last_run_ids = _ids_in_summary(self.folder / SUMMARY)
        for task in self.tasks.values():
            solved = self.verdicts(task["id"], trials)
            counted = last_run_ids is None or as_text(task["id"]) in last_run_ids
            task |= {"passed": sum(solved), "scored": len(solved), "counted": counted}
        return {
            "name": self.name,
            "kind": self.kind,
            "model": redact(str(self.identity.get(POLICY_MODEL, ""))),
            "trials": trials,
            "band": [band[0], band[-1]] if band else None,
            "finished": last_run_ids is not None,
            "tasks": list(self.tasks.values()),
        }

    def _task(self, task_id: str, question: str, truth: str) -> dict[str, Any]:
        return self.tasks.setdefault(task_id, {"id": task_id, "question": question, "truth": truth, "trials": []})

    def _trials_and_band(self) -> tuple[int, range | None]:
        """The trials a task and the band, as the folder was last scored."""
        numbers = {key: value for key, value in self.settings.items() if type(value) is int}
        trials, least = numbers.get("contextpilot.batch.trials"), numbers.get("contextpilot.filter.min_solved")
        if trials is None:
            trials = max((trial["number"] + 1 for task in self.tasks.values() for trial in task["trials"]), default=0)
            self.page.notes.append(
                f"With no whole record, the band is unknown, and {trials} trials a task are assumed."
            )
        most = numbers.get("contextpilot.filter.max_solved")
        return trials, None if least is None else pass_counts(trials, least, most)


def results_view(page: Page, folder: Path) -> dict[str, Any]:
    systems = [_System(page, "agent", folder)]
    if (folder / BASELINE / RUN).is_file():
        systems.append(_System(page, "baseline", folder / BASELINE))
    listed = 0
    for system, number, path in interleave(each.trial_files() for each in systems):
        with page.skipping():
            system.add_trial(number, path)
            listed += 1
    if len(page.parts) < listed:
        page.notes.append(
            f"Every trial is counted and listed, but only a sample of {len(page.parts):,} of the {listed:,} "
            f"can be opened, spread evenly over the tasks, to stay near --megabytes {page.budget / 1e6:g}. "
            "Any other opens with: contextpilot view FILE"
        )
    described = [system.describe() for system in systems]
    return {"view": "results", "systems": described, "scores": _scores(systems, described[0])}


def origin_of_trial(page: Page, path: Path, number: int) -> Origin:
    """What its folder's record says, if the trial still lies in its results folder."""
    folder = path.parent.parent
    return _System(page, "agent", folder).origin(number) if (folder / RUN).exists() else Origin(label=f"trial {number}")


def _scores(systems: list[_System], agent: dict[str, Any]) -> list[dict[str, Any]]:
    """The accuracies on the tasks of the agent's last run: on all, then by category."""
    tasks = [task for task in agent["tasks"] if task["counted"]]
    by_category = defaultdict(list)
    for task in tasks:
        by_category[task.get("category") or NO_CATEGORY].append(task)
    groups = [] if set(by_category) == {NO_CATEGORY} else sorted(by_category.items())
    return [{"category": name} | _score(systems, group, agent["trials"]) for name, group in [(None, tasks), *groups]]


def _score(systems: list[_System], tasks: list[dict[str, Any]], trials: int) -> dict[str, Any]:
    """Each system's accuracy, and their difference on the tasks that both have a scored trial of."""
    verdicts = [[system.verdicts(task["id"], trials) for task in tasks] for system in systems]
    scored = [list(filter(None, by_task)) for by_task in verdicts]
    pairs = zip(*verdicts, strict=True) if len(systems) == 2 else ()
    differences = [fmean(agent) - fmean(baseline) for agent, baseline in pairs if agent and baseline]
    return {
        "tasks": len(tasks),
        "accuracies": [accuracy(by_task).model_dump() if by_task else None for by_task in scored],
        "paired": len(differences),
        "difference": paired_difference(differences).model_dump() if differences else None,
    }


def _ids_in_summary(path: Path) -> set[str] | None:
    """The latest run's tasks, which INSTANCES_FILE may have narrowed. None until that run has ended."""
    if not path.exists():
        return None
    try:
        rows = list(csv.reader(io.StringIO(read_text(path, "the summary"), newline="")))
    except csv.Error as error:
        raise UserError(f"{path} is not CSV.") from error
    if not rows or rows[0][:1] != ["instance_id"] or any(len(row) != len(rows[0]) for row in rows):
        raise UserError(f"{path} is cut off, or not a summary.")
    return {row[0] for row in rows[1:]}


def _trial_summary(trial: Trial) -> dict[str, Any]:
    return {
        "number": trial.trial_idx,
        "solved": trial.solved,
        "reward": for_page(trial.reward),
        "answer": trial.answer,
        "stop_reason": trial.stop_reason,
        "failure": None if trial.completed else describe_failure(trial.error) or "It has no verdict.",
        "refused": trial.error and trial.error.refused,
        "turns": sum(not node.inserted for node in trial.tree.nodes),
        "peak": peak_context(trial.tree),
    }
