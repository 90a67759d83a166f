"""verl's rollout servers as a policy. vLLM and the embedded engine answer the same call."""

from typing import Any

from contextpilot.errors import ServiceError
from contextpilot.policy.policy import Completion, Request
from contextpilot.settings import Sampling


class ServerPolicy:
    def __init__(self, client: Any, sampling: Sampling) -> None:
        """`client` is verl's `LLMServerClient`."""
        self._client = client
        self._sampling = sampling

    async def complete(self, request: Request) -> Completion:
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
        if output.stop_reason != "completed":
            raise ServiceError("policy server", f"a request was {output.stop_reason}")
        return Completion(output.token_ids, output.log_probs, output.extra_fields["entropy"])
