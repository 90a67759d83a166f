"""Where the rollouts of a training step spend their time. From the checkout, for any run with one agent worker:

    PYTHONPATH=. bash sh/check_vllm.sh \\
        actor_rollout_ref.rollout.agent.agent_loop_manager_class=benchmarks.rollout_profile.Manager

Each step then logs the metrics `profile/*`, which `summarize` explains.
"""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import ray

from contextpilot.policy.policy import Completion, Policy, Request
from contextpilot.settings import Sampling
from contextpilot.training import manager
from contextpilot.training.worker import AgentWorker, Query


class Timed(NamedTuple):
    start: float
    end: float
    replica: str
    query: int


def summarize(requests: Sequence[Timed], replicas: int) -> dict[str, float]:
    """The rollouts' seconds, the share of them in which a replica had no request, and that of the last query alone."""
    start, end = min(request.start for request in requests), max(request.end for request in requests)
    busy, busy_until = 0.0, dict[str, float]()
    for request in sorted(requests):
        free_at = busy_until.get(request.replica, start)
        busy += max(0, request.end - max(request.start, free_at))
        busy_until[request.replica] = max(free_at, request.end)
    last_query = max(requests, key=lambda request: request.end).query
    others_end = max((request.end for request in requests if request.query != last_query), default=start)
    return {
        "seconds": end - start,
        "idle_share": 1 - busy / replicas / (end - start),
        "straggler_share": (end - others_end) / (end - start),
        "requests": len(requests),
    }


class _Recording:
    def __init__(self, policy: Any, query: int, requests: list[Timed]) -> None:
        self._policy, self._query, self._requests = policy, query, requests

    async def complete(self, request: Request) -> Completion:
        replica, _ = await self._policy._client._acquire_server(request.session)
        start = time.perf_counter()
        completion: Completion = await self._policy.complete(request)
        self._requests.append(Timed(start, time.perf_counter(), replica, self._query))
        return completion


class Worker(AgentWorker):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._requests: list[Timed] = []
        self._host_seconds = time.process_time()

    def policy_for(self, query: Query, sampling: Sampling) -> Policy:
        return _Recording(super().policy_for(query, sampling), query.index, self._requests)

    async def drain_profile(self) -> dict[str, float]:
        """Summarize the requests since the last call. `host_seconds` is this worker's CPU time."""
        replicas = len(await self._client._load_balancer.get_all_servers.remote())
        before, self._host_seconds = self._host_seconds, time.process_time()
        figures = summarize(self._requests, replicas) | {"host_seconds": self._host_seconds - before}
        self._requests.clear()
        return figures


class Manager(manager.AgentManager):
    def __init__(self, *arguments: Any) -> None:
        vars(manager)["AgentWorker"] = Worker
        super().__init__(*arguments)

    def service_metrics(self) -> dict[str, float]:
        (worker,) = self._workers
        profile = ray.get(worker.drain_profile.remote())
        return super().service_metrics() | {f"profile/{name}": value for name, value in profile.items()}
