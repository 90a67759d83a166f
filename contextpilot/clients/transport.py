"""What carries JSON to a server. It follows no redirect, never retries, and sends no key but its own."""

import re
from typing import Any, NamedTuple, Protocol

_SURROGATE = re.compile("[\ud800-\udfff]")


class Refused(NamedTuple):
    status: int
    error: object
    """The body's `error` field, or else the whole body."""
    retry_after: str | None


class Unreachable(NamedTuple):
    cause: str


# Faults are returned, so that no error of ours is chained to a library's, which holds the key.
Answer = bytes | Refused | Unreachable


class Transport(Protocol):
    async def open(self) -> None: ...

    async def post(self, path: str, body: dict[str, Any]) -> Answer: ...

    async def aclose(self) -> None: ...


def sendable(text: str) -> str:
    """A model's JSON can spell half a surrogate pair, which UTF-8 cannot carry."""
    return _SURROGATE.sub("\ufffd", text)
