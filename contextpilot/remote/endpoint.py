"""A client of an OpenAI-compatible server."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from contextpilot.errors import ServiceError, UserError
from contextpilot.remote.keys import Keys
from contextpilot.remote.refusals import Refusal, setting_names
from contextpilot.remote.replies import ChatReply, EmbeddingsReply, Reply
from contextpilot.remote.retry import Retrier, TryAgain, retry_after
from contextpilot.remote.usage import Usage
from contextpilot.settings.services import EndpointSettings, RetrySettings

if TYPE_CHECKING:
    from openai import AsyncOpenAI

T = TypeVar("T")
R = TypeVar("R", bound=Reply)

_TEXTS_A_REQUEST = 32
_SURROGATE = re.compile("[\ud800-\udfff]")
_PLAIN_HEADERS = {"accept", "accept-encoding", "connection", "content-length", "content-type", "host", "user-agent"}


class Endpoint:
    """Its calls raise `UserError` for a wrong setting, and `ServiceError` where a request fails for good."""

    def __init__(
        self, service: str, settings: EndpointSettings, key: str | None, keys: Keys, retry: RetrySettings, usage: Usage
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
        self._opening = asyncio.Lock()
        self._client: AsyncOpenAI | None = None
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
                raise ServiceError(self._service, "the server's content filter withheld the reply")
            return read(reply.text(accept_cut_off))

        sendable = [{name: _sendable(text) for name, text in message.items()} for message in messages]
        return await self._request("/chat/completions", {**options, "messages": sendable}, ChatReply, take)

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors = []
        for start in range(0, len(texts), _TEXTS_A_REQUEST):
            batch = [_sendable(text) for text in texts[start : start + _TEXTS_A_REQUEST]]
            take = partial(EmbeddingsReply.vectors, count=len(batch))
            body = {"input": batch, "encoding_format": "float"}
            vectors += await self._request("/embeddings", body, EmbeddingsReply, take)
        return vectors

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    async def _request(self, path: str, body: dict[str, Any], shape: type[R], take: Callable[[R], T]) -> T:
        async with self._opening:
            # Importing the library and loading the CA store would stall the loop for a second.
            client = self._client = self._client or await asyncio.to_thread(self._open)

        async def attempt() -> T:
            reply = shape.parse(await self._post(client, path, {**body, "model": self._settings.model}))
            self._has_worked = True
            for name, count in reply.usage or ():
                self._usage[f"{self._service}/{name}"] += count or 0
            try:
                return take(reply)
            except TryAgain as useless:
                raise TryAgain(self._hide(str(useless)), useless.after) from None

        return await self._retrier.run(attempt, self._slots)

    async def _post(self, client: "AsyncOpenAI", path: str, body: dict[str, Any]) -> bytes:
        import openai

        fault: Exception
        try:
            # The library's own time-out starts afresh with every byte.
            async with asyncio.timeout(self._settings.timeout):
                return await client.post(path, body=body, cast_to=bytes)
        except TimeoutError:
            fault = TryAgain(f"no reply from {self._settings.base_url} within {self._settings.timeout:g} s")
        except openai.APIConnectionError as error:
            fault = TryAgain(self._hide(f"no connection to {self._settings.base_url}: {error.__cause__!r}"))
        except openai.APIStatusError as error:
            wait = retry_after(error.response.headers.get("retry-after"))
            refusal = Refusal.read(error.status_code, error.body, wait, self._hide)
            fault = refusal.as_error(self._service, self._settings, set(body), self._has_worked)
        # Raised out here, it has no link to the library's error, which holds the key.
        raise fault

    def _open(self) -> "AsyncOpenAI":
        import openai

        return openai.AsyncOpenAI(
            base_url=self._settings.base_url,
            api_key="set in _set_headers",
            max_retries=0,
            timeout=None,
            http_client=openai.DefaultAsyncHttpxClient(
                follow_redirects=False, event_hooks={"request": [self._set_headers]}
            ),
        )

    async def _set_headers(self, request: Any) -> None:
        """The library adds headers from OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and more, whoever the server is."""
        for name in set(request.headers) - _PLAIN_HEADERS:
            del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    def _hide(self, text: str) -> str:
        text = self._keys.hide_in(_sendable(text))
        return text.replace(self._key, "***") if self._key else text


def _sendable(text: str) -> str:
    """A model's JSON can spell half a surrogate pair, which UTF-8 cannot carry."""
    return _SURROGATE.sub("\ufffd", text)
