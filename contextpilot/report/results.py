"""The view of a filter's or an evaluation's folder: pass counts, the band, and each task's trials."""

import csv
import io
from collections import defaultdict
from pathlib import Path
from typing import Any

from contextpilot.batch.evaluation_statistics import accuracy
from contextpilot.batch.results import BASELINE, FORMAT, RUN, SUMMARY, TASKS, TOKENIZER, TRIAL_FILE, Entry, Run
from contextpilot.batch.tally import as_text, pass_counts
from contextpilot.batch.trial import Trial
from contextpilot.config.secrets import redact
from contextpilot.report.page import Page
from contextpilot.report.reading import Damaged, check_tree, parse, read_bytes, size_of_whole
from contextpilot.report.sampling import in_turn, spread_out, within
from contextpilot.report.trees import Origin, describe_failure, finite

Files = dict[str, dict[int, Path]]
"""By the task's folder and the trial's number."""


def is_results(path: Path) -> bool:
    return (path / RUN).is_file() or any(path.glob("*/trial_*.json"))


def results_view(page: Page, folder: Path) -> dict[str, Any]:
    systems = {"agent": folder} | ({"baseline": folder / BASELINE} if (folder / BASELINE / RUN).is_file() else {})
    sizes: dict[Path, int] = {}
    files = {name: _trial_files(page, path, sizes) for name, path in systems.items()}
    order = in_turn(list(in_turn(spread_out([list(t.values()) for t in each.values()]))) for each in files.values())
    chosen = within(page.budget, order, sizes)
    if len(chosen) < len(sizes):
        page.notes.append(
            f"Every trial is counted and listed, but only a sample of {len(chosen):,} of the {len(sizes):,} can be "
            f"opened, spread evenly over the tasks, to stay within --megabytes {page.budget / 1e6:g}. "
            "Any other opens with: contextpilot view FILE"
        )
    described = [{"name": name} | _system(page, path, files[name], chosen) for name, path in systems.items()]
    return {"view": "results", "systems": described}


def origin_of_trial(page: Page, path: Path) -> Origin:
    folder = path.parent.parent
    return _origin(page, folder, _read_run(page, folder) if (folder / RUN).exists() else None)


def _system(page: Page, folder: Path, files: Files, chosen: set[Path]) -> dict[str, Any]:
    run = _read_run(page, folder)
    origin, tasks = _origin(page, folder, run), _listed_tasks(page, folder)
    for name, paths in files.items():
        for number, path in paths.items():
            with page.skipping(path):
                trial = parse(Trial, read_bytes(path))
                tree = check_tree(trial.tree)
                task = tasks.setdefault(name, _task(tree.task_id, tree.question, tree.truth))
                if (trial.instance_id, trial.trial_idx) != (task["id"], number):
                    raise Damaged("it holds another trial than its name says")
                part = page.add_tree(tree, path, origin) if path in chosen else None
                task["trials"].append(_trial(trial) | {"file": page.name(path), "part": part})

    kind, trials, band = run and run.kind, *_counting(run)
    if trials is None:
        trials = max((number + 1 for paths in files.values() for number in paths), default=0)
        page.notes.append(f"With no whole {RUN}, the band is unknown, and the trials a task are taken to be {trials}.")
    summed = _summed_up(page, folder)
    for task in tasks.values():
        verdicts = [each["solved"] for each in task["trials"] if each["number"] < trials and not each["failure"]]
        task |= {"passed": sum(verdicts), "scored": len(verdicts)}
        task["counted"] = summed is None or as_text(task["id"]) in summed
    scored = [[at < t["passed"] for at in range(t["scored"])] for t in tasks.values() if t["counted"] and t["scored"]]
    return {
        "kind": kind,
        "model": run and redact(str(run.identity.get("the policy's model", ""))),
        "trials": trials,
        "band": [band[0], band[-1]] if band else None,
        "finished": summed is not None,
        "accuracy": accuracy(scored).model_dump() if scored else None,
        "tasks": list(tasks.values()),
    }


def _counting(run: Run | None) -> tuple[int | None, range | None]:
    """The trials a task and the band, as the folder was last summed up."""
    settings = run.settings if run else {}
    trials, least, most = (
        value if type(value := settings.get(f"contextpilot.{key}")) is int else None
        for key in ("batch.trials", "filter.min_solved", "filter.max_solved")
    )
    return trials, None if trials is None or least is None else pass_counts(trials, least, most)


def _read_run(page: Page, folder: Path) -> Run | None:
    with page.skipping(folder / RUN):
        if (run := parse(Run, read_bytes(folder / RUN))).format != FORMAT:
            raise Damaged(f"its format is not {FORMAT}")
        return run
    return None


def _origin(page: Page, folder: Path, run: Run | None) -> Origin:
    identity = run.identity if run else {}
    cleanup, stop = (identity.get(f"contextpilot.limits.{name}_tokens") for name in ("cleanup", "stop"))
    has_thresholds = type(cleanup) is int and type(stop) is int and "the baseline's prompt" not in identity
    return Origin(
        thresholds=(cleanup, stop) if has_thresholds and cleanup and stop else None,
        vocabulary=page.vocabulary_at(folder / TOKENIZER) if (folder / TOKENIZER).exists() else lambda: None,
        chat=identity.get("the policy's api") == "chat",
    )


def _trial_files(page: Page, folder: Path, sizes: dict[Path, int]) -> Files:
    files: Files = defaultdict(dict)
    found = [(path, TRIAL_FILE.fullmatch(path.name)) for path in folder.glob("*/trial_*.json")]
    for name, number, path in sorted((path.parent.name, int(named[1]), path) for path, named in found if named):
        with page.skipping(path):
            sizes[path] = size_of_whole(path)
            files[name][number] = path
    return files


def _listed_tasks(page: Page, folder: Path) -> dict[str, dict[str, Any]]:
    lines, tasks = list[bytes](), {}
    with page.skipping(folder / TASKS):
        lines = read_bytes(folder / TASKS).split(b"\n")
    for number, line in enumerate(lines, start=1):
        with page.skipping(folder / TASKS, number):
            if line.strip():
                task = (entry := parse(Entry, line)).task
                tasks[entry.folder] = _task(task.id, task.question, task.answer) | {"category": task.category}
    return tasks


def _summed_up(page: Page, folder: Path) -> set[str] | None:
    """The latest run's tasks, which INSTANCES_FILE may have narrowed. None until that run has ended."""
    if (path := folder / SUMMARY).exists():
        with page.skipping(path):
            try:
                rows = list(csv.reader(io.StringIO(read_bytes(path).decode(), newline="")))
            except (UnicodeDecodeError, csv.Error) as error:
                raise Damaged("it is not CSV") from error
            if not rows or rows[0][:1] != ["instance_id"] or any(len(row) != len(rows[0]) for row in rows):
                raise Damaged("it is cut off, or not a summary")
            return {row[0] for row in rows[1:]}
    return None


def _task(task_id: str, question: str, truth: str) -> dict[str, Any]:
    return {"id": task_id, "question": question, "truth": truth, "trials": []}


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
