"""Ends every wait once the engine is known to be gone, where retries would take minutes to give up."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from contextpilot.errors import UserError
from contextpilot.policy.policy import Completion, Policy, Request

T = TypeVar("T")


class Watch:
    def __init__(self) -> None:
        self._problem: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    @property
    def failed(self) -> bool:
        return self._problem.done()

    def fail(self, problem: str) -> None:
        if not self.failed:
            self._problem.set_result(problem)

    async def over(self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.create_task(work)
        try:
            await asyncio.wait((task, self._problem), return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return task.result()
            raise UserError(self._problem.result())
        finally:
            task.cancel()


class WatchedPolicy:
    def __init__(self, policy: Policy, watch: Watch) -> None:
        self._policy = policy
        self._watch = watch

    async def complete(self, request: Request) -> Completion:
        return await self._watch.over(self._policy.complete(request))
