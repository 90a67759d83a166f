"""One trainer that takes some steps as it is and others with every saving off.

The scripted policy chooses each turn, since a model this small cannot play the recipe's episodes. The engine still
reads the whole prompt and samples as many tokens. Its cache then holds other tokens than the script's, which costs
our side a little.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from benchmarks.speed.baselines import BaselineQueryRunner
from benchmarks.speed.engine_baseline import GenerateEngine
from benchmarks.speed.model import SCALE
from benchmarks.speed.step import is_baseline
from benchmarks.speed.workload import WorkloadPolicy
from contextpilot.agent.agent import Agent
from contextpilot.policy.policy import Completion, Policy, Request
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.tree import Tree
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task
from contextpilot.training.cpu.server import EmbeddedServer
from contextpilot.training.trainer import Trainer
from contextpilot.training.worker import AgentWorker


class Scripted:
    def __init__(self, script: Policy, engine: Policy) -> None:
        self._script, self._engine = script, engine

    async def complete(self, request: Request) -> Completion:
        turn = await self._script.complete(request)
        await self._engine.complete(replace(request, max_tokens=len(turn.token_ids), stop_token_ids=()))
        return turn


class Runners:
    def __init__(self, *arguments: Any) -> None:
        self._runners = QueryRunner(*arguments), BaselineQueryRunner(*arguments)
        self._script = WorkloadPolicy(arguments[2], SCALE)

    async def train(self, task: Task, policy: Policy, step: int) -> Tree:
        # The two steps of a repeat get the same seeds, and so the same tree.
        task = replace(task, id=task.id.partition("@")[0])
        return await self._runners[is_baseline(step)].train(task, Scripted(self._script, policy), 1)


class Engines:
    def __init__(self, *both: Any) -> None:
        self.both = both
        self.current = self.both[0]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.current, name)


class Server(EmbeddedServer):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._engine: Any = Engines(self._engine, GenerateEngine(*arguments, **options))

    async def load_weights(self, weights: Mapping[str, Any], step: int | None) -> None:
        self._engine.current = self._engine.both[is_baseline((step or 0) + 1)]
        await super().load_weights(dict(weights), step)


class Worker(AgentWorker):
    def __init__(self, settings: Settings, *arguments: Any) -> None:
        super().__init__(settings, *arguments)
        self._runner: Any = Runners(settings, Agent(settings.agent), self.renderer, self._services)


class SwitchingTrainer(Trainer):
    def prepare_step(self) -> dict[str, float]:
        self._packed = not is_baseline(self.global_steps)
        return super().prepare_step()
