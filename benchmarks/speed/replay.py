"""Plays an episode once with its policy, searches and compressions, and then again with the host's work alone."""

import asyncio
import gc
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from contextpilot.clients.keys import Keys
from contextpilot.documents.document import Document
from contextpilot.documents.search.index import Index, SearchResult
from contextpilot.policy.policy import Completion, Policy, Request
from contextpilot.rollout.episode import EpisodeRunner
from contextpilot.rollout.services import Services
from contextpilot.rollout.state import Prompter
from contextpilot.rollout.tree import Tree
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task


class Replay:
    """It stands in for the policy, the index and the compressor, and asks each of them a thing only once."""

    def __init__(self, task: Task, document: Document, policy: Policy, seed: int) -> None:
        self._task, self._policy, self._seed = task, policy, seed
        self._services = Services(Settings(), Keys())
        self._index, self._document = document.index, replace(document, index=cast(Index, self))
        self._compressor, self._services.compressor = self._services.compressor, self
        self._answers: dict[object, Any] = {}

    def play(self, prompter: Prompter) -> tuple[Tree, float]:
        """The episode, and its seconds. Those of the first time are not the host's alone."""

        async def timed() -> tuple[Tree, float]:
            episodes = EpisodeRunner(self._task, self._document, prompter, self, self._services, False)
            start = time.perf_counter()
            rollout = await episodes.run(prompter.start(self._task.question), self._seed)
            return Tree(task_id=self._task.id).with_episode(rollout.turns), time.perf_counter() - start

        gc.collect()
        return asyncio.run(timed())

    async def complete(self, request: Request) -> Completion:
        return await self._once(request.seed, self._policy.complete, request)

    async def search(self, keywords: Sequence[str]) -> SearchResult:
        return await self._once(tuple(keywords), self._index.search, keywords)

    async def compress(self, text: str, percent: float) -> str:
        return await self._once((text, percent), self._compressor.compress, text, percent)

    async def _once(self, key: object, ask: Any, *arguments: Any) -> Any:
        if key not in self._answers:
            self._answers[key] = await ask(*arguments)
        return self._answers[key]
