"""The one type behind which vLLM, the embedded engine and the scripted teacher sit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from contextpilot.messages import Message


@dataclass(frozen=True)
class Request:
    token_ids: Sequence[int]
    messages: Sequence[Message]
    """The same prompt as messages, for a policy that does not read tokens."""
    max_tokens: int
    stop_token_ids: Sequence[int]
    seed: int
    session: str
    """Requests of one session share prefixes, so they are best served by one replica."""


@dataclass(frozen=True)
class Completion:
    token_ids: Sequence[int]
    """As sampled, with the stop token if there was one."""
    logprobs: Sequence[float]
    entropy: float


class Policy(Protocol):
    async def complete(self, request: Request) -> Completion: ...
