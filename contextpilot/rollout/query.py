"""Runs one query: initial rollouts, branches at the most sensitive actions, then credit."""

import asyncio
from collections.abc import Coroutine, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from contextpilot.agent.agent import Agent
from contextpilot.documents.cache import DocumentCache
from contextpilot.policy.policy import Policy
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.branching import choose_branches
from contextpilot.rollout.credit import assign_credit
from contextpilot.rollout.distinct import DistinctRollouts, Fork, ForkedPolicy
from contextpilot.rollout.episode import EpisodeRunner, OnSampled, OnTurn, Rollout, derive_seed
from contextpilot.rollout.harness import HarnessRunner
from contextpilot.rollout.services import Services
from contextpilot.rollout.state import Prompter, State
from contextpilot.rollout.tree import Tree, Turn
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task

T = TypeVar("T")


class QueryRunner:
    def __init__(self, settings: Settings, agent: Agent, renderer: Renderer, services: Services) -> None:
        self._settings = settings.rollout
        self._prompter = Prompter(agent, renderer, settings.limits)
        self.documents = DocumentCache(renderer.codec.plain, settings.documents, services.make_index)
        self._services = services
        self._has_harness = settings.agent.has_released_harness

    async def train(self, task: Task, policy: Policy, step: int, *, had_signal: bool = False) -> Tree:
        """Runs the method on one task, and returns its tree with a segment for each training row.

        `had_signal` says that the task's rewards differed when it was last tried.
        """
        settings = self._settings
        seed = derive_seed(settings.seed, step, task.id)
        runner = await self._episode_runner(task, policy)
        draw = self._distinct_rollouts if settings.branching == "distinct" else self._branching_rollouts
        tree = await draw(runner, seed, step, had_signal)
        return tree.model_copy(update={"segments": assign_credit(tree, settings)})

    async def _branching_rollouts(self, runner: EpisodeRunner, seed: int, step: int, had_signal: bool) -> Tree:
        settings = self._settings
        tree, states = await self._initial_rollouts(runner, range(settings.initial), seed, _empty_tree(runner, step))
        if wants_more(tree, had_signal):
            numbers = range(settings.initial, settings.initial + settings.extra)
            tree, more_states = await self._initial_rollouts(runner, numbers, seed, tree)
            states |= more_states

        slots = asyncio.Semaphore(settings.concurrent_branches)

        async def branch(node_id: int) -> Rollout:
            async with slots:
                return await runner.run(states[node_id], derive_seed(seed, "branch", node_id))

        chosen = choose_branches(tree, settings, seed)
        branches = await run_together(branch(candidate.node) for candidate in chosen)
        for candidate, rollout in zip(chosen, branches, strict=True):
            tree = tree.with_episode(rollout.turns, candidate.node, candidate.sensitivity)
        return tree

    async def _distinct_rollouts(self, runner: EpisodeRunner, seed: int, step: int, had_signal: bool) -> Tree:
        async def play(state: State, fork: Fork | None, seed: int, on_sampled: OnSampled) -> list[Turn]:
            forked = replace(runner, policy=ForkedPolicy(runner.policy, fork)) if fork else runner
            # With a session of its own, each may go to another replica, as an independent rollout would.
            return (await forked.run(replace(state, session=""), seed, on_sampled)).turns

        settings = self._settings
        rollouts = DistinctRollouts(play, self._prompter.start(runner.task.question), seed, settings.fork_tools)
        await rollouts.add(settings.initial)
        if wants_more(rollouts.added_to(_empty_tree(runner, step)), had_signal):
            await rollouts.add(settings.extra, settings.late_forks)
        return rollouts.added_to(_empty_tree(runner, step))

    async def evaluate(
        self,
        task: Task,
        policy: Policy,
        episodes: int = 1,
        step: int = 0,
        *,
        first: int = 0,
        on_turn: OnTurn | None = None,
        loop: type[EpisodeRunner] = EpisodeRunner,
    ) -> Tree:
        """Runs episodes with no branches and no credit. They are numbered from `first`, which sets their seeds.

        The seeds leave out the step, so two validations differ by the weights alone. `ask` has its own `loop`.
        """
        seed = derive_seed(self._settings.seed, "evaluate", task.id)
        runner = await self._episode_runner(task, policy, on_turn, HarnessRunner if self._has_harness else loop)
        tree, _ = await self._initial_rollouts(runner, range(first, first + episodes), seed, _empty_tree(runner, step))
        return tree

    async def _episode_runner(
        self, task: Task, policy: Policy, on_turn: OnTurn | None = None, loop: type[EpisodeRunner] = EpisodeRunner
    ) -> EpisodeRunner:
        document = await self.documents.open(task.document)
        return loop(task, document, self._prompter, policy, self._services, self._settings.train_on_cleanup, on_turn)

    async def _initial_rollouts(
        self, runner: EpisodeRunner, numbers: range, seed: int, tree: Tree
    ) -> tuple[Tree, dict[int, State]]:
        """Returns `tree` with these rollouts, and by node id the state just before each of their sampled turns."""
        start = self._prompter.start(runner.task.question)
        rollouts = await run_together(runner.run(start, derive_seed(seed, number)) for number in numbers)
        states: dict[int, State] = {}
        for rollout in rollouts:
            first_id = len(tree.nodes)
            states |= {first_id + index: state for index, state in rollout.states.items()}
            tree = tree.with_episode(rollout.turns)
        return tree, states


def wants_more(tree: Tree, had_signal: bool) -> bool:
    """Whether further rollouts are likely to teach something: rewards differ now, or did the last time."""
    return had_signal or len(set(tree.rewards().values())) > 1


def _empty_tree(runner: EpisodeRunner, step: int) -> Tree:
    return Tree(task_id=runner.task.id, question=runner.task.question, truth=runner.task.answer, step=step)


async def run_together(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Returns their results in order. The first failure cancels the others, and is raised bare, not in a group."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
        return [task.result() for task in tasks]
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
    raise first  # Outside the handler, so that it keeps its own cause.
