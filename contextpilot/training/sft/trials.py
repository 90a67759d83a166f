"""The solved trials of results folders, as a source for `contextpilot sft`."""

import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from contextpilot.batch.results import RUN, Results
from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.rendering.renderer import Renderer
from contextpilot.settings import Settings
from contextpilot.warmstart.distil import Lesson, distil

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SolvedTrial:
    """Only its place, since the trees of a run may not fit in memory."""

    results: Results
    task_id: str
    trial_idx: int


def split_sources(sources: object) -> tuple[list[str], list[Path]]:
    """The task files and the results folders among `data.train_files`."""
    names = list(map(str, sources if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]))
    paths = {name: expand_home(name).resolve() for name in names if sources}
    # A model's folder, or trials with no record, hold no shards: `find_solved` says what is wrong with them.
    signs = (RUN, "config.json", "*/trial_*.json")
    results = [path for path in paths.values() if path.is_dir() and any(any(path.glob(sign)) for sign in signs)]
    return [name for name, path in paths.items() if path not in results], list(dict.fromkeys(results))


def find_solved(folder: Path) -> list[SolvedTrial]:
    if not (folder / RUN).is_file():
        raise UserError(f"{folder} is neither a task file nor the results folder of a run: it has no {RUN}.")
    results, solved, whole = Results.open(folder), [], 0
    for task_id in sorted(results.tasks):
        for trial in results.trials(task_id):
            whole += 1
            if trial.solved:
                solved.append(SolvedTrial(results, task_id, trial.trial_idx))
    if not solved:
        raise UserError(f"{folder} has no solved trial to learn from, among its {whole} trials.")
    logger.info("Read %d solved trials, of %d, from %s", len(solved), whole, folder)
    return solved


def sample_trials(trials: Sequence[SolvedTrial], at_most: object) -> list[SolvedTrial]:
    """All trials of a fixed random sample of their tasks."""
    task_ids = sorted({trial.task_id for trial in trials})
    if not (isinstance(at_most, int) and 0 < at_most < len(task_ids)):
        return list(trials)
    chosen = set(random.Random(0).sample(task_ids, at_most))
    return [trial for trial in trials if trial.task_id in chosen]


def lessons(trials: Sequence[SolvedTrial]) -> Iterator[Lesson]:
    for place in trials:
        results = place.results
        trial = results.trial(place.task_id, place.trial_idx)
        if not (trial and trial.solved):
            raise UserError(f"{results.path(place.task_id, place.trial_idx)} has changed since this run checked it.")
        yield Lesson(trial.tree, results.run.identity.get("contextpilot.compression.backend") == "extractive")


def check_some_fit(trials: Sequence[SolvedTrial], renderer: Renderer, settings: Settings) -> None:
    """Stops at the first that does."""
    list(islice(distil(lessons(trials), renderer, settings), 1))
