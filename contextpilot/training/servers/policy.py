"""verl's rollout servers as a policy. vLLM and the embedded engine answer the same call."""

from functools import partial
from typing import Any

from ray.exceptions import RayActorError, RayTaskError

from contextpilot.clients.retry import Retrier, TryAgain
from contextpilot.policy.policy import Completion, Request
from contextpilot.settings import Sampling
from contextpilot.training.servers.query_client import QueryClient

SERVICE = "policy"


class ServerPolicy:
    def __init__(self, client: Any, sampling: Sampling, retrier: Retrier) -> None:
        """`client` is verl's `LLMServerClient`. Make one policy for each query: its turns keep to one replica."""
        self._client = QueryClient(client)
        self._sampling = sampling
        self._retrier = retrier

    async def complete(self, request: Request) -> Completion:
        return await self._retrier.run(partial(self._generate, request))

    async def _generate(self, request: Request) -> Completion:
        try:
            output = await self._client.generate(
                request.session,
                prompt_ids=list(request.token_ids),
                sampling_params={
                    **self._sampling.model_dump(),
                    "max_tokens": request.max_tokens,
                    "seed": request.seed,
                    "stop_token_ids": list(request.stop_token_ids),
                    "logprobs": True,
                },
            )
        except RayTaskError as error:
            # By name, since a run on CPUs has no vLLM to import it from.
            if type(error.cause).__name__ != "EngineDeadError":
                raise
            self._client.leave_replica(request.session)
            raise TryAgain("vLLM's engine died") from error
        except RayActorError as error:
            self._client.leave_replica(request.session)
            raise TryAgain(str(error).splitlines()[0]) from error
        if output.stop_reason != "completed":
            raise TryAgain(f"a request was {output.stop_reason}")
        return Completion(output.token_ids, output.log_probs, output.extra_fields["entropy"])
