"""vLLM for the length of a run, on one node or as this node's part of several."""

import asyncio
import logging
import shlex
import socket
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.errors import UserError
from contextpilot.policy.policy import Completion, Policy, Request
from contextpilot.rendering.renderer import Renderer
from contextpilot.serving.clients import connect, listed_models
from contextpilot.serving.deployment import Deployment
from contextpilot.serving.model import read_shape, served_window, weights_digest
from contextpilot.serving.vllm.command import LOOPBACK, SERVED_NAME, NodeLayout, vllm_command, vllm_environment
from contextpilot.serving.vllm.nodes import head_address, is_head
from contextpilot.serving.vllm.process import ServerProcess, running
from contextpilot.serving.vllm.rendezvous import HeadNode, WorkerNode
from contextpilot.settings import Settings

logger = logging.getLogger(__name__)

T = TypeVar("T")
_POLL_SECONDS = 0.25


class Watch:
    """Ends every wait once the engine is known to be gone, where retries would take minutes to give up."""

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


@dataclass(frozen=True)
class WatchedPolicy:
    policy: Policy
    watch: Watch

    async def complete(self, request: Request) -> Completion:
        return await self.watch.over(self.policy.complete(request))


@asynccontextmanager
async def open_vllm(
    settings: Settings, deployment: Deployment, keys: Keys, renderer: Renderer, usage: Usage
) -> AsyncIterator[Policy]:
    serve, watch = settings.serve, Watch()
    window = served_window(settings, deployment, await asyncio.to_thread(read_shape, deployment.model))
    async with AsyncExitStack() as stack:
        member = _rendezvous(settings, deployment, window, watch) if deployment.nodes > 1 else None
        if member:
            stack.callback(member.close)
            await member.join()
            layout = NodeLayout(head_address(serve), serve.port, member.rank, member.address)
        else:
            layout = NodeLayout(LOOPBACK, _free_port(LOOPBACK), 0, LOOPBACK)
        command = vllm_command(settings, deployment, layout, window)
        process = stack.enter_context(
            running(command, vllm_environment(settings, deployment, layout, keys.policy_api_key), serve.log_file)
        )
        logger.info("Starting vLLM, with its log in %s: %s", process.log, keys.hide_in(shlex.join(command)))
        stack.callback(asyncio.create_task(_report_exit(process, keys, watch)).cancel)
        await watch.over(_until_ready(layout.url, process, keys, serve.ready_timeout))
        logger.info("vLLM is ready at %s.", layout.url)

        served = settings.policy.model_copy(update={"base_url": layout.url, "model": SERVED_NAME, "api": "tokens"})
        client = connect(
            settings.model_copy(update={"policy": served}), keys, renderer, usage, replicas=deployment.replicas
        )
        policy = await stack.enter_async_context(client)
        try:
            yield WatchedPolicy(policy, watch)
        except Exception as error:
            # The others need this node's GPUs whatever became of its own trials. Only a signal leaves at once.
            if member and not watch.failed:
                logger.error("This node has stopped: %s", keys.hide_in(str(error)))
                await _serve_until_all_finish(member, watch)
            raise
        if member:
            await _serve_until_all_finish(member, watch)


def _rendezvous(settings: Settings, deployment: Deployment, window: int, watch: Watch) -> HeadNode | WorkerNode:
    terms = {
        "model": weights_digest(deployment.model) or deployment.model,
        "GEN_TP": deployment.tensor_parallel,
        "GEN_DP": deployment.replicas,
        "VLLM_NNODES": deployment.nodes,
        "VLLM_MAX_MODEL_LEN": window,
        "contextpilot.serve.port": settings.serve.port,
        "contextpilot.serve.rpc_port": settings.serve.rpc_port,
    }
    address = head_address(settings.serve)
    if not is_head(settings.serve):
        return WorkerNode(settings.serve, address, terms, watch.fail)
    _free_port(address, settings.serve.port)
    return HeadNode(settings.serve, address, terms, watch.fail)


async def _serve_until_all_finish(member: HeadNode | WorkerNode, watch: Watch) -> None:
    logger.info("This node keeps its part of the engine up until every node has finished.")
    try:
        await watch.over(member.finish())
    except UserError as error:
        # This node's own results are whole.
        logger.warning("Not waiting any longer. %s", error)


async def _report_exit(process: ServerProcess, keys: Keys, watch: Watch) -> None:
    code = await process.exit_code()
    watch.fail(keys.hide_in(f"vLLM exited with status {code}. {process.log_tail()}"))


async def _until_ready(url: str, process: ServerProcess, keys: Keys, timeout: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while SERVED_NAME not in await listed_models(url, keys.policy_api_key, direct=True):
                await asyncio.sleep(_POLL_SECONDS)
            return
    problem = f"vLLM was not ready at {url} within {timeout:g} s (contextpilot.serve.ready_timeout)."
    raise UserError(keys.hide_in(f"{problem} {process.log_tail()}"))


def _free_port(address: str, port: int = 0) -> int:
    """Return `port`, or any for 0, if it is free: vLLM would share one in use, and requests would go to either."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        with socket.create_server((address, port), family=family) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise UserError(
            f"vLLM cannot listen on {address} port {port}: {error.strerror}. Change contextpilot.serve.port."
        ) from error
