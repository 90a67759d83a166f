"""The agent manager that verl's trainer hands each batch to."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, Self

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from contextpilot.config.compose import read_settings
from contextpilot.rollout.summary import QuerySummary
from contextpilot.tasks.task import Task
from contextpilot.training.config import validation_sampling
from contextpilot.training.monitor import file_stem
from contextpilot.training.worker import AgentWorker, Query


class AgentManager:
    """Calls wait for their queries, so an exception in an episode reaches the trainer with its traceback."""

    def __init__(self, config: Any, llm_client: Any) -> None:
        self._config = config
        self._settings = read_settings(config)
        model = Path(config.actor_rollout_ref.model.path)
        nodes = cycle(node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU"))
        self._workers = [
            ray.remote(AgentWorker)
            .options(scheduling_strategy=NodeAffinitySchedulingStrategy(next(nodes), soft=True))
            .remote(self._settings, model, llm_client)
            for _ in range(config.actor_rollout_ref.rollout.agent.num_workers)
        ]
        self.latest: list[QuerySummary] = []
        """The queries of the latest training batch."""

    @classmethod
    def create(cls, config: Any, llm_client: Any, **_: Any) -> Self:
        return cls(config, llm_client)

    def generate_sequences(self, batch: Any) -> None:
        step, saved = batch["global_steps"], self._settings.training.saved_trees
        folder = Path(self._config.paths.monitor_dir) / "trajectories"
        calls = []
        for place, (worker, (task,), uid) in enumerate(zip(cycle(self._workers), batch["task"], batch["uid"])):
            tree_file = folder / self._tree_name(step, place) if saved is None or place < saved else None
            calls.append(worker.train.remote(Query(task, step, place, tree_file), uid))
        self.latest = _wait_for(calls)

    def evaluate(self, tasks: Sequence[Task], step: int) -> list[QuerySummary]:
        folder, sampling = self._config.trainer.validation_data_dir, validation_sampling(self._config)
        episodes = self._config.actor_rollout_ref.rollout.val_kwargs.n
        calls = []
        for place, (worker, task) in enumerate(zip(cycle(self._workers), tasks)):
            tree_file = Path(folder) / self._tree_name(step, place) if folder else None
            calls.append(worker.evaluate.remote(Query(task, step, place, tree_file), sampling, episodes))
        return _wait_for(calls)

    def _tree_name(self, step: int, place: int) -> str:
        return f"{file_stem(self._config.trainer.experiment_name, step)}_query_{place:04}.json"


def _wait_for(calls: list[Any]) -> list[QuerySummary]:
    """The results in order, or the first failure as soon as it happens."""
    running = calls
    while running:
        ended, running = ray.wait(running)
        ray.get(ended)
    return ray.get(calls)
