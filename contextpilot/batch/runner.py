"""The resumable runner: plays the trials that a folder still lacks, and saves each as it ends."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from contextpilot.agent.agent import Agent
from contextpilot.batch.checks import GRADER, POLICY, check_results_folder, check_servers
from contextpilot.batch.loop import run_until_stopped, work_through
from contextpilot.batch.notices import EarlyDiagnosis
from contextpilot.batch.outputs import TOKENIZER, write_output
from contextpilot.batch.progress import showing_progress
from contextpilot.batch.results import Results, Run
from contextpilot.batch.resume import describe_run, open_for_run, outdated_ids, set_aside_outdated
from contextpilot.batch.session import Session, open_session
from contextpilot.batch.task_file import TaskFile
from contextpilot.batch.trial import Trial
from contextpilot.checklist import FAILED, Checklist
from contextpilot.clients.keys import Keys
from contextpilot.files import make_folder
from contextpilot.grading.grader import check_gradable
from contextpilot.locking import locked
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.fitting import check_questions_fit
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.tree import Tree
from contextpilot.rollout.unscored import UnscoredGuard
from contextpilot.serving.tokenizer import policy_renderer, uses_chat
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task

logger = logging.getLogger(__name__)

Play = Callable[[Session, Task, int], Awaitable[Tree]]
Job = tuple[Task, int]


async def play_episode(session: Session, task: Task, trial_idx: int) -> Tree:
    document = await session.runner.documents.open(task.document)
    tree = await session.runner.evaluate(task, session.policy, first=trial_idx)
    return tree.model_copy(update={"document_tokens": document.total_tokens})


@dataclass(frozen=True)
class Batch:
    """`settings.batch.trials` trials of each task, whose checks have passed."""

    source: TaskFile
    tasks: Sequence[Task]
    settings: Settings
    folder: Path
    run: Run
    keys: Keys
    agent: Agent
    renderer: Renderer

    @contextmanager
    def opened(self) -> Iterator[tuple[Results, list[Job]]]:
        """Lock the folder, and yield its results with the trials that it lacks."""
        make_folder(self.folder, "the results folder")
        with locked(self.folder, "RESULTS_DIR"):
            results = open_for_run(self.folder, self.run, self.tasks)  # Another run may have come since the checks.
            set_aside_outdated(results, self.tasks)
            results.record(self.tasks)
            if not uses_chat(self.settings):  # `view` decodes the trials' token ids with it.
                write_output(self.folder / TOKENIZER, self.renderer.tokenizer.backend_tokenizer.to_str())
            results.remove_partial_files()
            jobs = _pending(results, self.tasks, self.settings.batch.trials)
            tasks, total = len(self.tasks), len(self.tasks) * self.settings.batch.trials
            logger.info("%d tasks, %d trials: %d are done, %d to run", tasks, total, total - len(jobs), len(jobs))
            self.source.store_documents([task for task, _ in jobs])
            yield results, jobs

    async def play_jobs(self, shared: Session, results: Results, jobs: Sequence[Job], play: Play) -> None:
        """Play the jobs with the policy and the services of `shared`, and save each trial."""
        runner = QueryRunner(self.settings, self.agent, self.renderer, shared.services)
        session = replace(shared, runner=runner)
        guard, loop = UnscoredGuard(self.settings.unscored), asyncio.get_running_loop()
        early = EarlyDiagnosis(jobs, results.run)

        async def play_one(job: Job) -> None:
            task, trial_idx = job
            trial = Trial.of(await play(session, task, trial_idx), trial_idx)
            # A trial that has ended is saved even if the run stops meanwhile.
            await asyncio.shield(loop.run_in_executor(None, trial.save, results.path(task.id, trial_idx)))
            progress.add(trial)
            if diagnosis := early.add(trial):
                progress.say(diagnosis, logging.WARNING)
            if not trial.refused:  # Refused tasks are listed at the end, however many they are.
                guard.record([trial.error])

        with showing_progress(len(jobs)) as progress:
            await work_through(jobs, play_one, min(len(jobs), self.settings.batch.concurrency))


@contextmanager
def played(batches: Sequence[Batch], play: Play = play_episode) -> Iterator[list[Results]]:
    """Play the trials that the folders lack, with one start of the policy. Yields their results while still locked."""
    first = batches[0]

    async def play_all() -> None:
        async with open_session(first.settings, first.keys, first.agent, first.renderer) as session:
            for batch, (results, jobs) in zip(batches, opened, strict=True):
                if jobs:
                    await batch.play_jobs(session, results, jobs, play)

    with ExitStack() as stack:
        opened = [stack.enter_context(batch.opened()) for batch in batches]
        if any(jobs for _, jobs in opened) or _serves_other_nodes(first.settings):
            run_until_stopped(play_all())
        for batch in batches:
            batch.source.remove_documents()
        yield [results for results, _ in opened]


def check_batch(
    checks: Checklist,
    kind: str,
    source: TaskFile,
    tasks: Sequence[Task],
    settings: Settings,
    folder: Path,
    *,
    only_check: bool,
    extra_identity: Mapping[str, Any] | None = None,
) -> Batch:
    """Add the runner's checks to the caller's, and raise all their problems. `kind` is `filter` or `evaluation`."""
    writable = checks.run("the results folder", check_results_folder, folder)
    keys = checks.run("the keys", Keys.from_environment)
    agent = checks.run("the agent's tools and prompt", Agent, settings.agent, needs=["contextpilot.agent"])
    schemas = FAILED if agent is FAILED else agent.tool_schemas
    renderer = checks.run("the tokenizer", policy_renderer, settings, schemas, needs=POLICY)
    checks.run("a grader for every answer", check_gradable, tasks or FAILED, settings, needs=GRADER)
    sizes = (tasks or FAILED, agent, renderer, settings.limits)
    checks.run("the questions against the token limits", check_questions_fit, *sizes, needs=["contextpilot.limits"])
    parts = (kind, tasks, settings, agent, extra_identity or {})
    run = checks.run("the run's description", describe_run, *parts, needs=["contextpilot"], after=[renderer])
    earlier = checks.run("the folder's earlier trials", open_for_run, folder, run, tasks, after=[writable])
    is_complete = tasks and earlier is not FAILED and not _pending(earlier, tasks, settings.batch.trials)
    if only_check or not is_complete or outdated_ids(earlier.tasks, tasks) or _serves_other_nodes(settings):
        check_servers(checks, tasks, settings, keys, renderer)
    if only_check:
        checks.report()
    checks.stop_on_problems()
    return Batch(source, tasks, settings, folder, run, keys, agent, renderer)


def _serves_other_nodes(settings: Settings) -> bool:
    """A node's GPUs serve the other nodes even when it has no trial left."""
    return settings.serve.nodes > 1


def _pending(results: Results, tasks: Sequence[Task], trials: int) -> list[Job]:
    """The trials still to run: untried ones first, so that no trial that fails every time can hold them up."""
    # Document by document, so that each is indexed once and can then be dropped.
    by_document: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        by_document[task.document.digest].append(task)
    untried, failed, refused = [], [], []
    for task in chain.from_iterable(by_document.values()):
        for trial_idx in range(trials):
            trial = results.trial(task.id, trial_idx)
            if trial is None:
                untried.append((task, trial_idx))
            elif trial.refused:
                refused.append((task, trial_idx))
            elif not trial.completed:
                failed.append((task, trial_idx))
    return [*untried, *failed, *refused]
