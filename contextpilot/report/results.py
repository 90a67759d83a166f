"""The view of a filter's or an evaluation's folder: pass counts, the band, and each task's trials."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from contextpilot.batch.evaluation.statistics import accuracy
from contextpilot.batch.names import is_name_of
from contextpilot.batch.results import BASELINE, RUN, SUMMARY, TOKENIZER, TRIAL_FILE, Results
from contextpilot.batch.tally import as_text, pass_counts
from contextpilot.batch.trial import Trial
from contextpilot.errors import UserError
from contextpilot.files import read_text
from contextpilot.report.page import Page
from contextpilot.report.sampling import interleave, spread_out
from contextpilot.report.trees import Origin, describe_failure, finite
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
            for task in results.tasks.values():
                self._task(task.id, task.question, task.answer)["category"] = task.category

    def origin(self) -> Origin:
        cleanup, stop = (self.identity.get(f"contextpilot.limits.{name}_tokens") for name in ("cleanup", "stop"))
        is_baseline = "the baseline's prompt" in self.identity
        return Origin(
            thresholds=(cleanup, stop) if type(cleanup) is int and type(stop) is int and not is_baseline else None,
            tokenizer=self.folder / TOKENIZER if (self.folder / TOKENIZER).exists() else None,
            chat=self.identity.get("the policy's api") == "chat",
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
        part = None if self.page.is_full else self.page.add_tree(trial.tree, path, self.origin())
        task = self._task(trial.instance_id, trial.tree.question, trial.tree.truth)
        task["trials"].append(_trial_summary(trial) | {"file": self.page.name(path), "part": part})

    def describe(self) -> dict[str, Any]:
        trials, band = self._trials_and_band()
        last_run_ids = None
        with self.page.skipping():
            last_run_ids = _ids_in_summary(self.folder / SUMMARY)
        verdicts = []
        for task in self.tasks.values():
            solved = [each["solved"] for each in task["trials"] if each["number"] < trials and not each["failure"]]
            counted = last_run_ids is None or as_text(task["id"]) in last_run_ids
            task |= {"passed": sum(solved), "scored": len(solved), "counted": counted}
            if counted and solved:
                verdicts.append(solved)
        return {
            "name": self.name,
            "kind": self.kind,
            "model": redact(str(self.identity.get("the policy's model", ""))),
            "trials": trials,
            "band": [band[0], band[-1]] if band else None,
            "finished": last_run_ids is not None,
            "accuracy": accuracy(verdicts).model_dump() if verdicts else None,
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


def is_results(path: Path) -> bool:
    return (path / RUN).is_file() or any(path.glob("*/trial_*.json"))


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
    return {"view": "results", "systems": [system.describe() for system in systems]}


def origin_of_trial(page: Page, path: Path) -> Origin:
    """What its folder's record says, if the trial still lies in its results folder."""
    folder = path.parent.parent
    return _System(page, "agent", folder).origin() if (folder / RUN).exists() else Origin()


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
        "reward": finite(trial.reward),
        "answer": trial.answer,
        "stop_reason": trial.stop_reason,
        "failure": None if trial.completed else describe_failure(trial.error) or "It has no verdict.",
        "turns": sum(not node.inserted for node in trial.tree.nodes),
        "peak": max(node.tokens_before for node in trial.tree.nodes),
    }
