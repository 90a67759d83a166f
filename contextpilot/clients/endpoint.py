"""A client of an OpenAI-compatible server."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from contextpilot.clients.keys import Keys
from contextpilot.clients.library_transport import LibraryTransport
from contextpilot.clients.refusals import Refusal, setting_names
from contextpilot.clients.replies import ChatReply, EmbeddingsReply, Reply
from contextpilot.clients.retry import Retrier, TryAgain, retry_after
from contextpilot.clients.transport import Transport, Unreachable, sendable
from contextpilot.clients.usage import Usage
from contextpilot.errors import RefusedError, UserError
from contextpilot.settings.services import EndpointSettings, RetrySettings

T = TypeVar("T")
R = TypeVar("R", bound=Reply)

_TEXTS_A_REQUEST = 32


class Endpoint:
    """Its calls raise `UserError` for a wrong setting, and `ServiceError` where a request fails for good."""

    def __init__(
        self,
        service: str,
        settings: EndpointSettings,
        key: str | None,
        keys: Keys,
        retry: RetrySettings,
        usage: Usage,
        transport: Transport | None = None,
    ) -> None:
        if not (settings.base_url and settings.model):
            names = setting_names(settings)
            raise UserError(f"The {service} needs both {names.address} and {names.model}.")
        self._service = service
        self._settings = settings
        self._key = key
        self._keys = keys
        self._usage = usage
        self._retrier = Retrier(service, retry, usage)
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._transport = transport or LibraryTransport(settings.base_url, key)
        self._has_worked = False

    async def chat(
        self,
        messages: Sequence[Mapping[str, str]],
        read: Callable[[str], T],
        *,
        accept_cut_off: bool = False,
        **options: Any,
    ) -> T:
        """`read` raises `TryAgain` for a useless reply. `options` go into the request's body as they are."""

        def take(reply: ChatReply) -> T:
            if reply.filtered:
                raise RefusedError(self._service, "the server's content filter withheld the reply")
            return read(reply.text(accept_cut_off))

        cleaned = [{name: sendable(text) for name, text in message.items()} for message in messages]
        return await self.request("/chat/completions", {**options, "messages": cleaned}, ChatReply, take)

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors = []
        for start in range(0, len(texts), _TEXTS_A_REQUEST):
            batch = [sendable(text) for text in texts[start : start + _TEXTS_A_REQUEST]]
            take = partial(EmbeddingsReply.vectors, count=len(batch))
            body = {"input": batch, "encoding_format": "float"}
            vectors += await self.request("/embeddings", body, EmbeddingsReply, take)
        return vectors

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def request(self, path: str, body: dict[str, Any], shape: type[R], take: Callable[[R], T]) -> T:
        """`take` raises `TryAgain` for a useless reply."""
        await self._transport.open()

        async def attempt() -> T:
            reply = shape.parse(await self._post(path, {**body, "model": self._settings.model}))
            self._has_worked = True
            for name, count in reply.usage or ():
                self._usage[f"{self._service}/{name}"] += count or 0
            try:
                return take(reply)
            except TryAgain as useless:
                raise TryAgain(self._hide(str(useless)), useless.after) from None

        return await self._retrier.run(attempt, self._slots)

    async def _post(self, path: str, body: dict[str, Any]) -> bytes:
        try:
            # A library's own time-out starts afresh with every byte.
            async with asyncio.timeout(self._settings.timeout):
                answer = await self._transport.post(path, body)
        except TimeoutError:
            raise TryAgain(f"no reply from {self._settings.base_url} within {self._settings.timeout:g} s") from None
        if isinstance(answer, bytes):
            return answer
        if isinstance(answer, Unreachable):
            raise TryAgain(self._hide(f"no connection to {self._settings.base_url}: {answer.cause}"))
        refusal = Refusal.read(answer.status, answer.error, retry_after(answer.retry_after), self._hide)
        raise refusal.as_error(self._service, self._settings, set(body), self._has_worked)

    def _hide(self, text: str) -> str:
        text = self._keys.hide_in(sendable(text))
        return text.replace(self._key, "***") if self._key else text
