"""The resumable runner: plays the trials that a folder still lacks, and saves each as it ends."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from contextpilot.agent.agent import Agent
from contextpilot.batch.checks import GRADER, POLICY, check_results_folder, check_servers
from contextpilot.batch.loop import run_until_stopped, work_through
from contextpilot.batch.progress import showing_progress
from contextpilot.batch.results import SUMMARY, Results, Run
from contextpilot.batch.resume import continued, describe_run
from contextpilot.batch.session import Session, open_session
from contextpilot.batch.trial import Trial
from contextpilot.checklist import FAILED, Checklist
from contextpilot.clients.keys import Keys
from contextpilot.files import make_folder
from contextpilot.grading.grader import check_gradable
from contextpilot.locking import locked
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.fitting import check_questions_fit
from contextpilot.rollout.tree import Tree
from contextpilot.rollout.unscored import UnscoredGuard
from contextpilot.serving import policy_renderer
from contextpilot.serving.tokenizer import uses_chat
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task

logger = logging.getLogger(__name__)

Play = Callable[[Session, Task, int], Awaitable[Tree]]
Job = tuple[Task, int]


def run_trials(
    tasks: Sequence[Task],
    settings: Settings,
    folder: Path,
    *,
    only_check: bool = False,
    play: Play | None = None,
    kind: str = "filter",
    facts: Mapping[str, Any] | None = None,
    checks: Checklist | None = None,
    prepare: Callable[[Sequence[Task]], None] | None = None,
    reduce: Callable[[Results], None] | None = None,
) -> Results | None:
    """Gives each task `settings.batch.trials` trials. Returns None if it only checks.

    `kind` names the caller's section of the settings, and `facts` are whatever else a rerun must not change. `checks`
    holds what the caller has found; if that is why there are no tasks, the other checks still run. While the folder
    is held, `prepare` gets the tasks that have trials to run, and at the end `reduce` gets the results.
    """
    checks, tasks, trials = (
        checks or Checklist(),
        list({task.id: task for task in tasks}.values()),
        settings.batch.trials,
    )
    writable = checks.run("the results folder", check_results_folder, folder)
    keys, agent, renderer = _check_parts(checks, tasks, settings)
    inputs = (kind, tasks, settings, agent, facts or {})
    run = checks.run("the run's description", describe_run, *inputs, needs=["contextpilot"], after=[renderer])
    earlier = checks.run("the folder's earlier trials", _resume, folder, run, tasks, after=[writable])
    # A node's GPUs serve the other nodes too, even when it has no trial left.
    always_serves = settings.serve.nodes > 1
    if only_check or always_serves or earlier is FAILED or not tasks or any(_pending(earlier, tasks, trials)):
        check_servers(checks, tasks, settings, keys, renderer)
    if only_check:
        checks.report()
        return None
    checks.stop_on_problems()

    make_folder(folder, "the results folder")
    with locked(folder, "RESULTS_DIR"):
        results = _resume(folder, run, tasks)  # Another run may have come and gone since the checks.
        results.record(results.run, tasks)
        if not uses_chat(settings):
            results.keep_tokenizer(renderer.tokenizer.backend_tokenizer.to_str())
        for leftover in (folder / SUMMARY, *folder.glob("*/.*.part")):
            leftover.unlink(missing_ok=True)
        jobs = list(_pending(results, tasks, trials))
        total = len(tasks) * trials
        logger.info("%d tasks, %d trials: %d are done, %d to run", len(tasks), total, total - len(jobs), len(jobs))
        if prepare:
            prepare(list({task.id: task for task, _ in jobs}.values()))

        async def play_all() -> None:
            async with open_session(settings, keys, agent, renderer) as session:
                await _play_jobs(session, results, jobs, play or _play_episode)

        if jobs or always_serves:
            run_until_stopped(play_all())
        if reduce:
            reduce(results)
    return results


def _check_parts(checks: Checklist, tasks: Sequence[Task], settings: Settings) -> tuple[Keys, Agent, Renderer]:
    keys = checks.run("the keys", Keys.from_environment)
    agent = checks.run("the agent's tools and prompt", Agent, settings.agent, needs=["contextpilot.agent"])
    schemas = FAILED if agent is FAILED else agent.tool_schemas
    renderer = checks.run("the tokenizer", policy_renderer, settings, schemas, needs=POLICY)
    checks.run("a grader for every answer", check_gradable, tasks or FAILED, settings, needs=GRADER)
    subject, needs = "the questions against the token limits", ["contextpilot.limits"]
    checks.run(subject, check_questions_fit, tasks or FAILED, agent, renderer, settings.limits, needs=needs)
    return keys, agent, renderer


def _resume(folder: Path, run: Run, tasks: Sequence[Task]) -> Results:
    results = Results.open_or_start(folder, run)
    results.run = continued(results, run, tasks, "RESULTS_DIR")
    return results


def _pending(results: Results, tasks: Sequence[Task], trials: int) -> Iterator[Job]:
    """Document by document, so that each is indexed once and can then be dropped."""
    by_document: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        by_document[task.document.digest].append(task)
    for group in by_document.values():
        for task in group:
            done = {trial.trial_idx for trial in results.trials(task.id, trials) if trial.completed}
            yield from ((task, trial_idx) for trial_idx in range(trials) if trial_idx not in done)


async def _play_jobs(session: Session, results: Results, jobs: Sequence[Job], play: Play) -> None:
    guard = UnscoredGuard(session.settings.unscored)
    with showing_progress(len(jobs)) as progress:

        async def play_one(job: Job) -> None:
            task, trial_idx = job
            trial = Trial.of(await play(session, task, trial_idx), trial_idx)
            # A trial that has ended is saved even if the run stops meanwhile.
            await asyncio.shield(loop.run_in_executor(None, trial.save, results.path(task.id, trial_idx)))
            progress.add(trial)
            guard.record([trial.error])

        loop = asyncio.get_running_loop()
        await work_through(jobs, play_one, min(len(jobs), session.settings.batch.concurrency))


async def _play_episode(session: Session, task: Task, trial_idx: int) -> Tree:
    return await session.runner.evaluate(task, session.policy, first=trial_idx)
