"""Several results folders as one: what they must have in common, and which copy of a trial counts."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from contextpilot.batch.results import Results
from contextpilot.batch.resume import run_differences, task_differences
from contextpilot.batch.tally import some_ids
from contextpilot.batch.trial import Trial
from contextpilot.errors import UserError
from contextpilot.identity import GRADING_PREFIXES
from contextpilot.tasks.task import Task

_INPUT, _OUTPUT = "contextpilot.filter.train_index", "contextpilot.filter.output_index"
_DECIDING = {
    "contextpilot.batch.trials": "N_TRIALS",
    "contextpilot.filter.min_solved": "MIN_SOLVED",
    "contextpilot.filter.max_solved": "MAX_SOLVED",
}


def common_identity(sources: Sequence[Results], *, regrade: bool) -> dict[str, Any]:
    """The identity that the folders share. With `regrade`, their graders may differ."""
    runs = [source.run for source in sources]
    if regrade:
        runs = [run.model_copy(update={"identity": _without_grading(run.identity)}) for run in runs]
    for first, second in combinations(range(len(runs)), 2):
        changed = run_differences(runs[first], runs[second])
        if changed:
            raise UserError(
                f"{sources[first].folder} and {sources[second].folder} hold different runs, so their trials cannot be "
                f"counted together. What differs: {'; '.join(changed)}."
            )
    return {key: value for run in runs for key, value in run.identity.items()}


def _without_grading(identity: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in identity.items() if not key.startswith(GRADING_PREFIXES)}


def common_tasks(sources: Sequence[Results]) -> list[Task]:
    tasks: dict[str, Task] = {}
    for source in sources:
        if clashes := [t.id for t in source.tasks.values() if task_differences(tasks.setdefault(t.id, t), t)]:
            raise UserError(f"{source.folder} and a folder before it have different tasks as {some_ids(clashes)}.")
    return list(tasks.values())


def recorded_settings(sources: Sequence[Results], out: Path, given: Collection[str]) -> dict[str, Any]:
    """What the runs were summed up with, by key, less what the user has now `given`."""
    first = sources[0]
    values = {key: value for key, value in first.run.settings.items() if key not in given}
    for key, name in _DECIDING.items():
        if key in values and any(source.run.settings.get(key) != values[key] for source in sources):
            raise UserError(f"The folders were run with different values of {name}. Set {name} to the one to use.")
    if _INPUT in values:  # Nodes may have had it in different places.
        paths = [source.run.settings.get(_INPUT) for source in sources]
        values[_INPUT] = next((path for path in paths if path and Path(path).is_file()), values[_INPUT])
    if out.resolve() != first.folder.resolve():
        values.pop(_OUTPUT, None)  # It is that run's own.
    return values


def stored_trials(sources: Sequence[Results], tasks: Sequence[Task]) -> Iterator[tuple[Task, int]]:
    """Each task and trial number that some folder has a file for."""
    for task in tasks:
        numbers = {number for source in sources for number in source.numbers(task.id)}
        yield from ((task, number) for number in sorted(numbers))


def copies(sources: Sequence[Results], task_id: str, trial_idx: int) -> list[Trial]:
    return list(filter(None, (source.trial(task_id, trial_idx) for source in sources)))


def best(trials: Sequence[Trial]) -> Trial:
    """Prefer a verdict, then an answer. Being solved plays no part, or merging would raise the counts."""
    return min(trials, key=lambda trial: (not trial.completed, trial.answer is None))
