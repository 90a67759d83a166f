"""The view of a filter's or an evaluation's folder: pass counts, the band, and each task's trials."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from contextpilot.batch.evaluation.report import NO_CATEGORY, TrialOutcome
from contextpilot.batch.names import is_name_of
from contextpilot.batch.outputs import baseline_folders, shown_name
from contextpilot.batch.results import RUN, SUMMARY, TOKENIZER, TRIAL_FILE, Results
from contextpilot.batch.tally import as_text, pass_counts
from contextpilot.batch.trial import Trial
from contextpilot.errors import UserError
from contextpilot.files import read_text
from contextpilot.identity import BASELINE_PROMPT, BASELINE_WINDOW, POLICY_API, POLICY_MODEL
from contextpilot.report.page import Page
from contextpilot.report.sampling import interleave, spread_out
from contextpilot.report.scores import scored_trials, scores_of
from contextpilot.report.trees import Origin, describe_failure, for_page, peak_context
from contextpilot.settings.loading.secrets import redact
from contextpilot.tasks.task import Task


class _System:
    """The trials of the agent, or of a baseline of `agent`. It gets by without the folder's records."""

    def __init__(self, page: Page, name: str, folder: Path, agent: "_System | None" = None) -> None:
        self.page, self.name, self.folder = page, name, folder
        self.agent = agent or self
        self._recorded: dict[str, Task] = {}
        self.kind, self.identity, self.settings = None, dict[str, Any](), dict[str, Any]()
        self.tasks: dict[str, dict[str, Any]] = {}
        with page.skipping():
            results = Results.open(folder)
            self.kind, self.identity, self.settings = results.run.kind, results.run.identity, results.run.settings
            self._recorded = results.tasks
            has_categories = any(task.category for task in results.tasks.values())
            for task in results.tasks.values():
                category = task.category or (NO_CATEGORY if has_categories else None)
                self._task(task.id, task.question, task.answer).update(
                    category=category, other_answers=list(task.other_answers)
                )

    def origin(self, number: int) -> Origin:
        cleanup, stop = (self.identity.get(f"contextpilot.limits.{name}_tokens") for name in ("cleanup", "stop"))
        has_tools = BASELINE_PROMPT not in self.identity
        return Origin(
            thresholds=(cleanup, stop) if type(cleanup) is int and type(stop) is int and has_tools else None,
            tokenizer=self.folder / TOKENIZER if (self.folder / TOKENIZER).exists() else None,
            chat=self.identity.get(POLICY_API) == "chat",
            label=f"trial {number}" if self.name == "agent" else f"{self.name} trial {number}",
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
        summary = _trial_summary(trial) | {"file": self.page.name(path), "part": part}
        if trial.completed and trial.instance_id in self._recorded:
            outcome = TrialOutcome.of(trial, self._recorded[trial.instance_id])
            summary |= {"f1": outcome.f1, "tokens": outcome.total_tokens}
        task["trials"].append(summary)
        if trial.tree.document_tokens is not None:
            task["document_tokens"] = trial.tree.document_tokens

    def describe(self) -> dict[str, Any]:
        trials, band = self._trials_and_band()
        last_run_ids = None
        with self.page.skipping():
            last_run_ids = _ids_in_summary(self.folder / SUMMARY)
        for task in self.tasks.values():
            solved = [trial["solved"] for trial in scored_trials(task, trials)]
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


def results_view(page: Page, folders: Mapping[str, Path]) -> dict[str, Any]:
    """Describe results folders, given by name. A baseline is compared with its agent, and an agent with the first."""
    systems: list[_System] = []
    pairs: list[tuple[int, int]] = []
    for name, folder in folders.items():
        agent, prefix = len(systems), f"{name} " if len(folders) > 1 else ""
        systems.append(_System(page, prefix.strip() or "agent", folder))
        if agent:
            pairs.append((agent, 0))
        for baseline, path in baseline_folders(folder).items():
            pairs.append((agent, len(systems)))
            systems.append(_System(page, prefix + shown_name(baseline), path, agent=systems[agent]))
    listed, held = 0, -len(page.parts)
    for system, number, path in interleave(each.trial_files() for each in systems):
        with page.skipping():
            system.add_trial(number, path)
            listed += 1
    held += len(page.parts)
    if held < listed:
        page.notes.append(
            f"Every trial is counted and listed, but only a sample of {held:,} of the {listed:,} "
            f"can be opened, spread evenly over the tasks, to stay near --megabytes {page.budget / 1e6:g}. "
            "Any other opens with: contextpilot view FILE"
        )
    described = [system.describe() for system in systems]
    counted = [described[systems.index(system.agent)] for system in systems]
    return {"view": "results", "systems": described, "pairs": pairs, **scores_of(described, counted, pairs)}


def origin_of_trial(page: Page, path: Path, number: int) -> Origin:
    """What its folder's record says, if the trial still lies in its results folder."""
    folder = path.parent.parent
    if not (folder / RUN).exists():
        return Origin(label=f"trial {number}")
    system = _System(page, "agent", folder)
    if system.identity.keys() & {BASELINE_PROMPT, BASELINE_WINDOW}:
        system.name = "baseline"
    return system.origin(number)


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
