"""The policy for vLLM's completions API: token ids in, token ids out."""

import zlib
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from contextpilot.clients.endpoint import Endpoint
from contextpilot.clients.replies import BaseChoice, Choices
from contextpilot.clients.retry import TryAgain
from contextpilot.errors import UserError
from contextpilot.policy.entropy import TOP_LOGPROBS, turn_entropy
from contextpilot.policy.policy import Completion, Request, with_options
from contextpilot.settings import Sampling
from contextpilot.settings.policy import PolicySettings


class _Logprobs(BaseModel):
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]]


class TokensChoice(BaseChoice):
    token_ids: list[NonNegativeInt] | None = None
    logprobs: _Logprobs | None = None


class TokensPolicy:
    def __init__(
        self, replicas: Sequence[Endpoint], settings: PolicySettings, sampling: Sampling, vocabulary_size: int
    ) -> None:
        self._replicas = replicas
        self._settings = settings
        self._sampling = sampling
        self._vocabulary_size = vocabulary_size

    async def complete(self, request: Request) -> Completion:
        # A session keeps to one replica, which then has its prefix cached.
        replica = self._replicas[zlib.crc32(request.session.encode()) % len(self._replicas)]
        return await replica.generate("/completions", self.body(request), Choices[TokensChoice], self.read)

    def body(self, request: Request) -> dict[str, Any]:
        body = {
            "prompt": request.token_ids,
            **self._sampling.model_dump(),
            # vLLM would otherwise take these from the model's generation_config.json.
            "min_p": 0.0,
            "repetition_penalty": 1.0,
            "max_tokens": request.max_tokens,
            "seed": request.seed,
            "stop_token_ids": request.stop_token_ids,
            "logprobs": TOP_LOGPROBS,
            "return_token_ids": True,
            # Alternatives are keyed by their text, which two tokens can share.
            "return_tokens_as_token_ids": True,
        }
        return with_options(body, self._settings.options)

    def read(self, choice: TokensChoice) -> Completion:
        if choice.token_ids is None:
            raise UserError(
                f"The policy at {self._settings.base_url} returns no token ids. POLICY_API=tokens needs vLLM; "
                "for any other server set POLICY_API=chat."
            )
        if not choice.token_ids:
            raise TryAgain("the reply has no tokens")
        if choice.logprobs is None and self._settings.options.get("logprobs", TOP_LOGPROBS) is None:
            return Completion(choice.token_ids, (), 0.0)
        if choice.logprobs is None or len(choice.logprobs.token_logprobs) != len(choice.token_ids):
            raise TryAgain("the reply does not have one log-prob for each token")
        alternatives = (position.values() for position in choice.logprobs.top_logprobs)
        entropy = turn_entropy(alternatives, self._vocabulary_size)
        return Completion(choice.token_ids, choice.logprobs.token_logprobs, entropy)
