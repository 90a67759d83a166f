"""The agent manager that verl's trainer hands each batch to."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Self

import ray
import transfer_queue as tq
from ray.exceptions import RayTaskError

from contextpilot.clients.keys import Keys
from contextpilot.errors import UserError
from contextpilot.rollout.history import StepTasks, TaskHistory
from contextpilot.rollout.metrics import QuerySummary, service_metrics
from contextpilot.rollout.unscored import UnscoredGuard
from contextpilot.settings import Settings
from contextpilot.settings.loading.compose import read_settings
from contextpilot.tasks.task import Task
from contextpilot.training.cluster.nodes import agent_nodes, live_nodes, on_node
from contextpilot.training.config import validation_sampling
from contextpilot.training.monitor import file_stem
from contextpilot.training.worker import PARTITION, AgentWorker, Query

logger = logging.getLogger(__name__)


class AgentManager:
    """Deals queries out to the agent workers, and waits, so that an exception in an episode reaches the trainer."""

    def __init__(self, config: Any, llm_client: Any) -> None:
        self._config = config
        self._settings = settings = read_settings(config)
        count = config.actor_rollout_ref.rollout.agent.num_workers
        nodes = list(islice(cycle(agent_nodes(live_nodes(), settings.training.agent_nodes)), count))
        # Keys travel as arguments: Ray writes a runtime environment's variables to its logs.
        arguments = (share_of(settings, count), Keys.from_environment(), Path(config.actor_rollout_ref.model.path))
        actor = ray.remote(AgentWorker)
        self._workers = [actor.options(**on_node(node.id)).remote(*arguments, llm_client) for node in nodes]
        logger.info("Agent workers: %s", ", ".join(f"{n} on {node}" for node, n in Counter(map(str, nodes)).items()))
        self._affinity = WorkerAffinity(count)
        self._guard = UnscoredGuard(settings.unscored)
        self.latest: list[QuerySummary] = []
        """The queries of the latest training step, those that were replaced too."""
        self.rows = 0
        """The rows that it trains on."""
        self.history = TaskHistory()
        self.pool: Sequence[Task] = ()
        """The tasks that may stand in for those of a batch. The trainer sets this and the history."""

    @classmethod
    def create(cls, config: Any, llm_client: Any, **_: Any) -> Self:
        return cls(config, llm_client)

    def generate_sequences(self, batch: Any) -> None:
        """Fill each place of the batch with a query. With `refills`, one that has no signal gives way to another."""
        step, training = batch["global_steps"], self._settings.training
        history = self.history if training.skip_by_history else None
        choice = StepTasks([task for (task,) in batch["task"]], self.pool, self._settings.rollout.seed, step)
        uids, waiting = list(batch["uid"]), dict(enumerate(choice.first(history)))
        self.latest, self.rows = [], 0
        for attempt in range(training.refills + 1):
            replaceable = attempt < training.refills and choice.has_another(history)
            silent = self._play(waiting, uids, step, replaceable=replaceable)
            waiting = {place: task for place in silent if (task := choice.another(history))}
            for place in set(silent) - waiting.keys():  # No task is left for it.
                tq.kv_put(key=uids[place], partition_id=PARTITION, tag={"status": "finished"})

    def _play(self, tasks: dict[int, Task], uids: Sequence[str], step: int, *, replaceable: bool) -> list[int]:
        """Run a query for each of these places of the batch, and return those that are still to be filled."""
        queries = [
            self._query(task, step, place, len(self.latest) + number, replaceable=replaceable)
            for number, (place, task) in enumerate(tasks.items())
        ]
        pairs = zip(queries, self._affinity.assign(list(tasks.values())), strict=True)
        summaries = self._wait_for([self._workers[at].train.remote(query, uids[query.index]) for query, at in pairs])
        self.latest += summaries
        silent = []
        for query, summary in zip(queries, summaries, strict=True):
            if summary.rows:  # An outage says nothing about a task.
                self.history.record(query.task, summary.has_signal)
            if replaceable and not summary.has_signal:
                silent.append(query.index)
            else:
                self.rows += summary.rows
        return silent

    def _query(self, task: Task, step: int, place: int, number: int, *, replaceable: bool) -> Query:
        """Build the step's query with this number, for a place of the batch."""
        saved, folder = self._settings.training.saved_trees, Path(self._config.paths.monitor_dir) / "trajectories"
        tree_file = folder / self._tree_name(step, number) if saved is None or number < saved else None
        return Query(task, step, place, tree_file, self.history.had_signal(task), replaceable)

    def evaluate(self, tasks: Sequence[Task], step: int) -> list[QuerySummary]:
        folder, sampling = self._config.trainer.validation_data_dir, validation_sampling(self._config)
        episodes = self._config.actor_rollout_ref.rollout.val_kwargs.n
        calls = []
        for index, (task, worker) in enumerate(zip(tasks, self._affinity.assign(tasks), strict=True)):
            tree_file = Path(folder) / self._tree_name(step, index) if folder else None
            calls.append(self._workers[worker].evaluate.remote(Query(task, step, index, tree_file), sampling, episodes))
        return self._wait_for(calls)

    def service_metrics(self) -> dict[str, float]:
        """Collect what the services were asked since the last call."""
        return service_metrics(ray.get([worker.drain_usage.remote() for worker in self._workers]))

    def close(self) -> None:
        ray.get([worker.close.remote() for worker in self._workers])

    def _tree_name(self, step: int, index: int) -> str:
        return f"{file_stem(self._config.trainer.experiment_name, step)}_query_{index:04}.json"

    def _wait_for(self, calls: list[Any]) -> list[QuerySummary]:
        """Return the results in order, or raise the first failure as soon as it happens."""
        running, results = calls, {}
        while running:
            (ended,), running = ray.wait(running)
            try:
                results[ended] = ray.get(ended)
            except RayTaskError as error:
                if isinstance(error.cause, UserError):
                    raise error.cause from None
                raise
            self._guard.record(results[ended].failures)
        return [results[call] for call in calls]


class WorkerAffinity:
    """Keeps a question with one worker for the whole run, since that worker caches the judge's verdicts on it."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._affinity: dict[tuple[str, str], int] = {}

    def assign(self, tasks: Sequence[Task]) -> list[int]:
        """Return each task's worker. A new question goes to the one with the least of this batch."""
        keys = [(task.question, task.answer) for task in tasks]
        load = Counter(self._affinity[key] for key in keys if key in self._affinity)
        for key, count in Counter(keys).items():
            if key not in self._affinity:
                self._affinity[key] = min(range(self._workers), key=lambda worker: load[worker])
                load[self._affinity[key]] += count
        return [self._affinity[key] for key in keys]


def share_of(settings: Settings, workers: int) -> Settings:
    """One worker's settings: its part of the requests that each endpoint takes at once."""
    endpoints = {name: getattr(settings, name) for name in ("judge", "compression", "embeddings")}
    return settings.model_copy(
        update={
            name: endpoint.model_copy(update={"concurrency": max(1, endpoint.concurrency // workers)})
            for name, endpoint in endpoints.items()
        }
    )
