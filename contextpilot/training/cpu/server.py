"""The embedded engine as a verl rollout back end: a server actor, its replica, and the ranks' way to send weights."""

import asyncio
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ray
import torch
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica, TokenOutput

from contextpilot.engine.embedded import EmbeddedEngine
from contextpilot.engine.sequence import Job
from contextpilot.heap import release_free_memory
from contextpilot.settings import Sampling
from contextpilot.training.cluster.nodes import on_node
from contextpilot.training.cpu.hardware import use_cores

_ACTOR_NAME = "contextpilot_embedded_server"


class EmbeddedServer:
    def __init__(self, model: Path, vocabulary_size: int, **options: Any) -> None:
        use_cores()
        self._engine = EmbeddedEngine(model, vocabulary_size, **options)

    async def generate(self, prompt_ids: list[int], sampling_params: dict[str, Any], **_: Any) -> Any:
        sampling = Sampling(**{name: sampling_params[name] for name in Sampling.model_fields})
        limits = {name: sampling_params[name] for name in ("max_tokens", "stop_token_ids", "seed")}
        banned_ids = tuple(sampling_params.get("logit_bias", ()))
        completion = await self._engine.generate(Job(prompt_ids, sampling, **limits, banned_ids=banned_ids))
        return TokenOutput(
            token_ids=completion.token_ids,
            log_probs=completion.logprobs,
            stop_reason="completed",
            extra_fields={"entropy": completion.entropy, "num_cached_tokens": completion.cached_tokens},
        )

    async def load_weights(self, weights: dict[str, torch.Tensor]) -> None:
        await self._engine.load_weights(weights)

    async def wait_for_failure(self) -> None:
        """Never return. The engine is in this process, so it can fail only with it, which the caller then sees."""
        await asyncio.Event().wait()

    async def sleep(self) -> None:
        await self._engine.release_cache()
        release_free_memory()


class EmbeddedReplica(RolloutReplica):
    async def launch_servers(self) -> None:
        model = omega_conf_to_dataclass(self.model_config)
        beside_rank = on_node(await self.workers[0].__ray_call__.remote(_node_id))
        actor = ray.remote(EmbeddedServer).options(
            name=_ACTOR_NAME, max_concurrency=self.max_concurrency, **beside_rank
        )
        server = actor.remote(
            Path(model.local_path),
            len(model.tokenizer),
            max_num_seqs=self.config.max_num_seqs,
            raw_logprobs=self.config.logprobs_mode == "raw_logprobs",
            **self.config.engine_kwargs.get("embedded", {}),
        )
        self.servers = [server]
        self._server_handle = server
        self._server_address = _ACTOR_NAME


def _node_id(_: Any) -> str:
    return str(ray.get_runtime_context().get_node_id())


class WeightSender(BaseRollout):
    async def update_weights(self, weights: Iterable[tuple[str, torch.Tensor]], **_: Any) -> None:
        release_free_memory()  # Copies of the weights need the room that the update's activations took.
        # Every rank must walk the weights, since each one is gathered from all of them.
        gathered = {name: tensor.detach() for name, tensor in weights}
        if torch.distributed.get_rank() == 0:
            await ray.get_actor(_ACTOR_NAME).load_weights.remote(gathered)
        del gathered
        release_free_memory()

    async def resume(self, tags: list[str]) -> None:
        """The server keeps its weights in memory, so there is nothing to bring back."""

    async def release(self) -> None:
        """The replica frees the server's cache itself, when it sleeps."""
