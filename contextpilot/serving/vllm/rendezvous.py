"""The rendezvous of several nodes: the head hands out ranks, and says when all of them have finished.

Each of the others keeps one connection to it. A connection that closes early tells that a part of the engine is gone.
"""

import asyncio
import contextlib
import json
import logging
import socket
from collections.abc import Callable
from typing import Any

from contextpilot.errors import UserError
from contextpilot.settings.policy import ServeSettings

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}
_GONE = "has gone, and its part of the engine with it. Start the run again on every node."
Fail = Callable[[str], None]


class HeadNode:
    rank = 0

    def __init__(self, serve: ServeSettings, address: str, terms: dict[str, Any], fail: Fail) -> None:
        """Prepare to admit the nodes that agree on `terms`. `fail` is told when the engine can no longer work."""
        self._serve, self.address, self._terms, self._fail = serve, address, terms, fail
        self._links: dict[int, asyncio.StreamWriter] = {}
        self._finished: set[int] = set()
        self._all_joined, self._all_finished = asyncio.Event(), asyncio.Event()
        self._server: asyncio.Server | None = None

    async def join(self) -> None:
        serve, endpoint = self._serve, f"{self.address} port {self._serve.meeting_port}"
        try:
            self._server = await asyncio.start_server(self._attend, self.address, serve.meeting_port)
        except OSError as error:
            raise UserError(
                f"Cannot listen on {endpoint} for the other nodes: {error.strerror}. Change "
                "contextpilot.serve.meeting_port, or set VLLM_NODE_RANK if this is not the node with rank 0."
            ) from error
        logger.info("This node has rank 0. Waiting for %d more on %s.", serve.nodes - 1, endpoint)
        try:
            await asyncio.wait_for(self._all_joined.wait(), serve.ready_timeout)
        except TimeoutError:
            raise UserError(
                f"Only {len(self._links) + 1} of {serve.nodes} nodes (VLLM_NNODES) came to {endpoint} within "
                f"{serve.ready_timeout:g} s (contextpilot.serve.ready_timeout)."
            ) from None
        for rank, link in self._links.items():
            _send(link, rank=rank)

    async def finish(self) -> None:
        await self._all_finished.wait()
        if self._server:
            self._server.close()  # A node that goes on to another run must wait for that run's rendezvous.
        for link in self._links.values():
            _send(link, over=True)

    def close(self) -> None:
        for closable in filter(None, (self._server, *self._links.values())):
            closable.close()

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Python 3.11 logs a traceback for a connection's task that ends cancelled.
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
            hello = await _receive(reader)
            free = [rank for rank in range(1, self._serve.nodes) if rank not in self._links]
            refusal = self._refusal(hello, free)
            if refusal:
                logger.warning("Turned away %s: %s.", writer.get_extra_info("peername"), refusal)
                _send(writer, refusal=refusal)
                return
            rank = hello.get("rank") or free[0]
            self._links[rank] = _keep_alive(writer)
            if len(free) == 1:
                self._all_joined.set()
            while await _receive(reader):
                self._finished.add(rank)
                if len(self._finished) == len(self._links):
                    self._all_finished.set()
            if self._all_joined.is_set():
                self._fail(f"The node with rank {rank} {_GONE}")
            else:
                del self._links[rank]

    def _refusal(self, hello: dict[str, Any], free: list[int]) -> str | None:
        differing = [name for name, value in self._terms.items() if hello.get(name) != value]
        if differing:
            return "; ".join(
                f"its {name} is {hello.get(name)}, and the head's {self._terms[name]}" for name in differing
            )
        if not free:
            return f"all {self._serve.nodes} nodes (VLLM_NNODES) are there already"
        return None if hello.get("rank") in (None, *free) else f"rank {hello['rank']} (VLLM_NODE_RANK) is taken"


class WorkerNode:
    rank: int
    address: str
    """This node's own, on the network that leads to the head."""

    def __init__(self, serve: ServeSettings, head: str, terms: dict[str, Any], fail: Fail) -> None:
        self._serve, self._head, self._terms, self._fail = serve, head, terms, fail
        self._link: asyncio.StreamWriter | None = None
        self._listening: asyncio.Task[None] | None = None
        self._over = asyncio.Event()

    async def join(self) -> None:
        serve, endpoint = self._serve, f"{self._head} port {self._serve.meeting_port}"
        logger.info("Waiting for the node with rank 0 on %s.", endpoint)
        try:
            async with asyncio.timeout(serve.ready_timeout):
                reader, writer = await self._connect()
                self._link = _keep_alive(writer)
                _send(writer, rank=serve.node_rank, **self._terms)
                answer = await _receive(reader)
        except TimeoutError:
            raise UserError(
                f"The nodes did not meet on {endpoint} within {serve.ready_timeout:g} s. Start the run on every node; "
                "the one with rank 0 must have the address VLLM_HEAD_HOST."
            ) from None
        if "rank" not in answer:
            raise UserError(f"The head on {endpoint} did not take this node: {answer.get('refusal', 'it hung up')}.")
        self.rank, self.address = answer["rank"], writer.get_extra_info("sockname")[0]
        self._listening = asyncio.create_task(self._listen(reader))
        logger.info("This node has rank %d.", self.rank)

    async def finish(self) -> None:
        if self._link:
            _send(self._link, finished=True)
        await self._over.wait()

    def close(self) -> None:
        if self._listening:
            self._listening.cancel()
        if self._link:
            self._link.close()

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        while True:
            with contextlib.suppress(OSError):
                return await asyncio.open_connection(self._head, self._serve.meeting_port)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        if await _receive(reader):
            self._over.set()
        else:
            self._fail(f"The node with rank 0 {_GONE}")


def _send(writer: asyncio.StreamWriter, **fields: Any) -> None:
    writer.write(json.dumps(fields).encode() + b"\n")


async def _receive(reader: asyncio.StreamReader) -> dict[str, Any]:
    """Read a line of JSON. Empty once the other end has gone, or if it is not one of our runs."""
    try:
        fields = json.loads(await reader.readline())
    except (OSError, ValueError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _keep_alive(writer: asyncio.StreamWriter) -> asyncio.StreamWriter:
    """Turn on TCP keep-alive, so that a node that loses power is missed within two minutes."""
    connection = writer.get_extra_info("socket")
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return writer
