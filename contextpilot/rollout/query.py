"""One query: initial rollouts, branches at the most sensitive actions, then credit."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from contextpilot.agent.agent import Agent
from contextpilot.documents.cache import DocumentCache
from contextpilot.policy.policy import Policy
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.branching import choose_branches
from contextpilot.rollout.credit import assign_credit
from contextpilot.rollout.episode import EpisodeRunner, OnTurn, Rollout
from contextpilot.rollout.seeds import derive_seed
from contextpilot.rollout.services import Services
from contextpilot.rollout.state import Prompter, State
from contextpilot.rollout.tree import Tree
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task

T = TypeVar("T")


class QueryRunner:
    def __init__(self, settings: Settings, agent: Agent, renderer: Renderer, services: Services) -> None:
        self._settings = settings.rollout
        self._prompter = Prompter(agent, renderer, settings.limits)
        self._library = DocumentCache(renderer.codec.plain, settings.documents, services.make_index)
        self._services = services

    async def train(self, task: Task, policy: Policy, step: int) -> Tree:
        settings = self._settings
        seed = derive_seed(settings.seed, step, task.id)
        episodes = await self._episodes(task, policy)
        tree, states = await self._initial_rollouts(episodes, range(settings.initial), seed, step)

        slots = asyncio.Semaphore(settings.concurrent_branches)

        async def branch(node_id: int) -> Rollout:
            async with slots:
                return await episodes.run(states[node_id], derive_seed(seed, "branch", node_id))

        chosen = choose_branches(tree, settings, seed)
        branches = await gather(branch(candidate.node) for candidate in chosen)
        for candidate, rollout in zip(chosen, branches, strict=True):
            tree = tree.with_episode(rollout.turns, candidate.node, candidate.sensitivity)
        return tree.model_copy(update={"segments": assign_credit(tree, settings)})

    async def evaluate(
        self,
        task: Task,
        policy: Policy,
        episodes: int = 1,
        step: int = 0,
        *,
        first: int = 0,
        on_turn: OnTurn | None = None,
    ) -> Tree:
        """No branches and no rows. `first` numbers the first episode, for its seed.

        The seeds leave out the step, so two validations differ by the weights alone.
        """
        seed = derive_seed(self._settings.seed, "evaluate", task.id)
        runner = await self._episodes(task, policy, on_turn)
        tree, _ = await self._initial_rollouts(runner, range(first, first + episodes), seed, step)
        return tree

    async def _episodes(self, task: Task, policy: Policy, on_turn: OnTurn | None = None) -> EpisodeRunner:
        document = await self._library.open(task.document)
        return EpisodeRunner(
            task, document, self._prompter, policy, self._services, self._settings.train_on_cleanup, on_turn
        )

    async def _initial_rollouts(
        self, episodes: EpisodeRunner, numbers: range, seed: int, step: int
    ) -> tuple[Tree, dict[int, State]]:
        task = episodes.task
        start = self._prompter.start(task.question)
        tree = Tree(task_id=task.id, question=task.question, truth=task.answer, step=step)
        states: dict[int, State] = {}
        for rollout in await gather(episodes.run(start, derive_seed(seed, number)) for number in numbers):
            states |= {len(tree.nodes) + place: state for place, state in rollout.states.items()}
            tree = tree.with_episode(rollout.turns)
        return tree, states


async def gather(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `asyncio.gather`, but the first failure also stops the others."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
