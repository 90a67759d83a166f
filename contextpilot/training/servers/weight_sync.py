"""Where new weights reach vLLM or the embedded engine, and where the servers sleep while the ranks train.

verl does the work: in `ActorRolloutRefWorker.update_weights`, each rank gathers the weights, and its `VllmSender`
passes them to the server beside it. But verl would wait for ever for a server that has failed, so every call here has a
deadline and ends as soon as any server reports a failure.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Any

from ray.exceptions import RayError

from contextpilot.training.servers.failure import ServerFailure, cause_of


class WeightSync:
    def __init__(self, ranks: Any, replicas: Sequence[Any], timeout: float) -> None:
        """`ranks` is verl's worker group, and `replicas` are its `RolloutReplica`s."""
        self._ranks = ranks
        self._timeout = timeout
        self.replicas = replicas
        self._failures = [replica.server_handle.wait_for_failure.remote() for replica in replicas]

    def send_weights(self, step: int) -> None:
        """Wake the servers, and give them the ranks' weights as they are after `step`."""
        calls = self._ranks.update_weights(global_steps=step, mode="naive")  # Directly, with no checkpoint engine.
        self.wait_for(calls, f"The weight sync after step {step}")

    def sleep(self) -> None:
        """Make the servers give up their GPU memory."""
        self.wait_for([replica.sleep() for replica in self.replicas], "Putting the rollout servers to sleep")

    def wait_for(self, calls: Sequence[Awaitable[Any]], what: str) -> list[Any]:
        """Return the results of calls that need the servers, or raise `ServerFailure`. `what` names the work."""
        return asyncio.run(self._wait_for(calls, what))

    async def _wait_for(self, calls: Sequence[Awaitable[Any]], what: str) -> list[Any]:
        work = asyncio.gather(*calls)
        failures = [asyncio.ensure_future(failure) for failure in self._failures]
        try:
            await asyncio.wait([work, *failures], timeout=self._timeout, return_when=asyncio.FIRST_COMPLETED)
            return self._result(work, failures, what)
        finally:
            # asyncio would print a traceback for each error that nobody has collected, after our one message.
            for future in (work, *failures):
                future.cancel()
            await asyncio.gather(work, *failures, return_exceptions=True)

    def _result(self, work: asyncio.Future[list[Any]], failures: Sequence[asyncio.Future[str]], what: str) -> list[Any]:
        for number, failure in enumerate(failures):
            if failure.done():
                error = failure.exception()  # There is one if the server's own process has gone.
                cause = cause_of(error) if error else failure.result()
                raise ServerFailure(f"{what} failed in rollout server {number} ({cause}).")
        if not work.done():
            raise ServerFailure(f"{what} did not end within {self._timeout:g} s (contextpilot.training.sync_timeout).")
        try:
            return work.result()
        except RayError as error:
            raise ServerFailure(f"{what} failed ({cause_of(error)}).") from None
