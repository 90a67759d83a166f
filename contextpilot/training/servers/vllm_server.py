"""verl's vLLM server, extended to report each turn's entropy and its own failure, and to leave no files behind.

verl asks vLLM for the sampled token's log-prob alone and has no hook to ask for more. So its `generate` runs
unchanged, against an engine that asks for the likeliest tokens as well and keeps them for us.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ray
from verl.workers.rollout.replica import TokenOutput
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer, vLLMReplica
from vllm import RequestOutput, SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM

from contextpilot.policy.entropy import TOP_LOGPROBS, turn_entropy
from contextpilot.training.cluster.leftovers import sync_socket_id, unlink_shared_memory, vllm_socket_folder
from contextpilot.training.servers.failure import cause_of

_POLL_SECONDS = 0.5


@dataclass
class _Capture:
    last_output: RequestOutput | None = None


# Not a table by request id: under verl's `full_determinism`, concurrent requests of one session share an id.
_capture: ContextVar[_Capture] = ContextVar("capture")


class _TopLogprobsEngine:
    """Stands for vLLM's engine in all but `generate`."""

    def __init__(self, engine: AsyncLLM) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    async def generate(
        self, prompt: Any, sampling_params: SamplingParams, request_id: str, **options: Any
    ) -> AsyncIterator[RequestOutput]:
        capture = _capture.get()
        # A copy, since verl reads its own to decide whether the caller wanted log-probs.
        widened = sampling_params.clone()
        widened.logprobs = TOP_LOGPROBS
        # verl returns no text, and vLLM would decode every alternative on this event loop. Stop strings need it.
        widened.detokenize = bool(widened.stop)
        async with aclosing(self._engine.generate(prompt, widened, request_id, **options)) as outputs:
            async for output in outputs:
                capture.last_output = output
                yield output


class EntropyServer(vLLMHttpServer):
    """Adds `extra_fields["entropy"]` to every output that was not aborted."""

    _failure: str | None = None

    async def launch_server(self, *args: Any, **kwargs: Any) -> None:
        # vLLM's processes inherit both.
        vllm_socket_folder().mkdir(mode=0o700, exist_ok=True)
        os.environ.update(VLLM_RPC_BASE_PATH=str(vllm_socket_folder()), VERL_RAY_JOB_ID=sync_socket_id())
        await super().launch_server(*args, **kwargs)
        # All of them have attached by now, and one that is killed could not unlink a segment itself.
        unlink_shared_memory()

    async def collective_rpc(self, *args: Any, **kwargs: Any) -> None:
        try:
            await super().collective_rpc(*args, **kwargs)
        except Exception as error:
            # In a weight sync the caller never sees this: it is waiting for the receiver that has just failed.
            self._failure = cause_of(error)
            raise

    async def wait_for_failure(self) -> str:
        """Return only once the engine has died or a weight sync has failed, with the cause."""
        while not (self._failure or self.engine.errored):
            await asyncio.sleep(_POLL_SECONDS)
        return "vLLM's engine died" if self.engine.errored else str(self._failure)

    @property
    def engine(self) -> _TopLogprobsEngine:
        return self._top_logprobs_engine

    @engine.setter
    def engine(self, engine: AsyncLLM) -> None:
        self._top_logprobs_engine = _TopLogprobsEngine(engine)

    @cached_property
    def _vocabulary_size(self) -> int:
        return len(self.model_config.tokenizer)

    async def generate(self, *args: Any, **kwargs: Any) -> TokenOutput:
        capture = _Capture()
        token = _capture.set(capture)
        try:
            output = await super().generate(*args, **kwargs)
        finally:
            _capture.reset(token)
            # vLLM's background task starts inside the first request, and holds on to that request's capture.
            last_output, capture.last_output = capture.last_output, None
        if output.stop_reason == "aborted":
            return output
        if last_output is None:
            raise RuntimeError("verl answered without this server's engine, so the turn's entropy is unknown")
        positions = last_output.outputs[0].logprobs
        alternatives = ([entry.logprob for entry in position.values()] for position in positions)
        output.extra_fields["entropy"] = turn_entropy(alternatives, self._vocabulary_size)
        return output


class EntropyReplica(vLLMReplica):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.server_class = ray.remote(EntropyServer)
