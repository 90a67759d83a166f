"""Sums up trials that are already there: merged, under another band or with another grader. It asks no policy."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from contextpilot.batch.evaluation.run import report_stored
from contextpilot.batch.filter.output import adopt_unrecorded_selection
from contextpilot.batch.filter.run import plan_selection
from contextpilot.batch.loop import run_until_stopped, work_through
from contextpilot.batch.outputs import RUN, TOKENIZER, write_output
from contextpilot.batch.results import Results, Run
from contextpilot.batch.resume import open_for_run, outdated_ids, summary_settings
from contextpilot.batch.score import merging
from contextpilot.batch.tally import some_ids
from contextpilot.batch.trial import Trial
from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.errors import UserError
from contextpilot.files import make_folder, read_text
from contextpilot.grading.grader import Grader, check_gradable
from contextpilot.identity import GRADER, grading_identity
from contextpilot.locking import locked
from contextpilot.rollout.reward import Scorer
from contextpilot.rollout.unscored import UnscoredGuard
from contextpilot.settings import RewardSettings, Settings
from contextpilot.tasks.reader import stream_tasks
from contextpilot.tasks.task import Task

logger = logging.getLogger(__name__)


def score(
    sources: Sequence[Results], settings: Settings, out: Path, *, regrade: bool = False, only_check: bool = False
) -> int:
    """Sum the sources up in `out`, which may be one of them or an earlier try. Its completed trials stay."""
    earlier = [Results.open(out)] if (out / RUN).is_file() else []
    kind, tasks = sources[0].run.kind, merging.common_tasks([*sources, *earlier])
    identity = merging.common_identity(sources, regrade=regrade)
    if regrade:
        tasks = _with_current_answers(tasks, kind, settings, out)
        check_gradable(tasks, settings)
        identity |= grading_identity(tasks, settings)
    elif settings.grader not in ("auto", identity.get(GRADER, settings.grader)):
        logger.info("The grader that is set is not the run's. It applies only with --regrade.")
    elif settings.reward != RewardSettings():
        logger.info("The reward that is set applies only with --regrade.")
    if kind not in ("filter", "evaluation"):
        raise UserError(f"{sources[0].folder} holds a run of the kind {kind!r}, which this version cannot score.")
    write_selection = plan_selection(tasks, settings, out) if kind == "filter" else None
    run = Run(kind=kind, identity=identity, settings=summary_settings(kind, settings))
    open_for_run(out, run, tasks, "--out")  # Refuses a folder that these trials may not join.
    if only_check:
        logger.info("The checks pass. PREFLIGHT_ONLY is set, so nothing is written.")
        return 0

    make_folder(out, "the results folder")
    with locked(out, "--out"):
        if kind == "filter":
            adopt_unrecorded_selection(out)
        results = open_for_run(out, run, tasks, "--out")
        results.record(tasks)
        others = [source for source in sources if source.folder.resolve() != out.resolve()]
        tokenizers = [source.folder / TOKENIZER for source in others if (source.folder / TOKENIZER).is_file()]
        if tokenizers:
            write_output(out / TOKENIZER, read_text(tokenizers[0], "the run's tokenizer"))
        if others or regrade:
            run_until_stopped(_bring_in(results, others, tasks, settings, regrade))
        return write_selection(results) if write_selection else report_stored(results, tasks, settings)


def _with_current_answers(tasks: Sequence[Task], kind: str, settings: Settings, folder: Path) -> list[Task]:
    """Take each task's other acceptable answers from its file, since older folders stored only the first."""
    task_file = settings.filter.train_index if kind == "filter" else settings.evaluation.file
    try:
        rows = list(stream_tasks(task_file, folder, store=False, columns=settings.columns.named())) if task_file else []
    except UserError as error:
        logger.warning("%s Grading by the stored answers; TRAIN_INDEX or EVAL_FILE names the task file.", error)
        return list(tasks)
    if outdated := outdated_ids({task.id: task for task in tasks}, rows):
        logger.warning(
            "Tasks that this version reads better, and that are still graded as they were read then: %s. "
            "The %s, run again in %s, repeats their trials.",
            some_ids(outdated),
            kind,
            folder,
        )
    current = {(row.id, row.answer): row.other_answers for row in rows}
    return [replace(task, other_answers=current.get((task.id, task.answer), task.other_answers)) for task in tasks]


async def _bring_in(
    results: Results, others: Sequence[Results], tasks: Sequence[Task], settings: Settings, regrade: bool
) -> None:
    grader = Grader(settings, Keys.from_environment(), Usage()) if regrade else None
    guard, counts = UnscoredGuard(settings.unscored), Counter[str]()

    async def bring_in(job: tuple[Task, int]) -> None:
        task, trial_idx = job
        kept = await asyncio.to_thread(merging.copies, [results], task.id, trial_idx)
        found = await asyncio.to_thread(merging.copies, others, task.id, trial_idx)
        counts["twice"] += sum(trial.completed for trial in found) > 1
        if not (kept or found) or (kept and kept[0].completed):
            return
        trial = merging.best([*kept, *found])
        # A trial with no answer keeps its verdict, but its reward may change.
        if grader and (trial.answer is not None or trial.completed):
            before, trial = trial, await _graded(trial, task, Scorer(grader, settings.reward))
            counts["graded"] += trial.completed and trial.answer is not None
            counts["changed"] += before.completed and trial.completed and before.solved != trial.solved
            if trial.answer is not None and not trial.refused:
                guard.record([trial.error])
        await asyncio.to_thread(trial.save, results.path(task.id, trial_idx))

    try:
        await work_through(merging.stored_trials([results, *others], tasks), bring_in, settings.batch.concurrency)
    finally:
        if grader:
            await grader.aclose()
    if counts["twice"]:
        logger.info("%d trials are completed in several folders. Each counts once, as in the first.", counts["twice"])
    if regrade:
        logger.info("Graded %d answers; %d verdicts changed.", counts["graded"], counts["changed"])


async def _graded(trial: Trial, task: Task, scorer: Scorer) -> Trial:
    assert trial.stop_reason
    earlier = trial.tree.nodes[:-1]
    ungraded = trial.last_turn.model_copy(update={"correct": None, "reward": None, "reward_parts": {}, "failure": None})
    graded = await scorer.scored([*earlier, ungraded], trial.stop_reason, task)
    return Trial.of(trial.tree.model_copy(update={"nodes": (*earlier, graded)}), trial.trial_idx)
