"""verl's client for one query. It keeps the query's turns on the replica that holds their prefixes."""

import asyncio
import math
from typing import Any

from omegaconf import OmegaConf
from verl.workers.rollout.llm_server import LLMServerClient

# The most that the busiest replica may have, as a multiple of the mean.
_UNEVEN = 1.25


class QueryClient(LLMServerClient):
    """Asks verl's load balancer once, not twice a turn, and never gives the replica back.

    The balancer then counts the queries that each replica has had, and so deals them out evenly. Its usual count, of
    requests in flight, takes a replica whose queries are between two turns for a free one. Only verl's fully
    asynchronous trainer waits for the counts to reach zero.
    """

    def __init__(self, client: LLMServerClient) -> None:
        super().__init__(client.config, client._load_balancer)
        self._asking = asyncio.Lock()
        self._lanes = 0
        self._lane_of: dict[str, int] = {}
        self._replicas: dict[int, tuple[str, Any]] = {}

    async def _acquire_server(self, request_id: str, **extra: Any) -> tuple[str, Any]:
        async with self._asking:
            self._lanes = self._lanes or await self._count_lanes()
            lane = self._lane_of.setdefault(_rollout(request_id), len(self._lane_of) % self._lanes)
            if lane not in self._replicas:
                # The balancer gives a name that it knows the replica that it gave before. This name is new each time,
                # unless verl is set to route by the hash of a name.
                name = self._vllm_request_id(request_id)
                self._replicas[lane] = await super()._acquire_server(name, **extra)
            return self._replicas[lane]

    def _release_server(self, server_id: str, request_id: str | None = None) -> None:
        pass

    async def _count_lanes(self) -> int:
        """Count the replicas that a query's episodes share: the fewest that leave none idle and load them evenly."""
        replicas = len(await self._load_balancer.get_all_servers.remote())
        queries = OmegaConf.select(self.config, "data.train_batch_size", default=replicas)
        for lanes in range(1, replicas):
            load = queries * lanes / replicas
            if load >= 1 and math.ceil(load) <= _UNEVEN * load:
                return lanes
        return max(1, replicas)


def _rollout(session: str) -> str:
    return session.partition("/")[0]
