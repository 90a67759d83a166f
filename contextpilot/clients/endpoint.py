"""A client of an OpenAI-compatible server."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import JsonValue, TypeAdapter, ValidationError

from contextpilot.clients.connection import make_client
from contextpilot.clients.keys import Keys
from contextpilot.clients.refusals import SETTING_NAMES, Refusal, error_for
from contextpilot.clients.replies import BaseChoice, ChatChoice, Choices, EmbeddingsReply, Reply, holds_error
from contextpilot.clients.retry import Retrier, TryAgain, retry_after
from contextpilot.clients.usage import Usage
from contextpilot.errors import RefusedError, ServiceError, UserError, first_problem
from contextpilot.messages import encodable
from contextpilot.settings.services import EndpointSettings, RetrySettings

if TYPE_CHECKING:
    from openai import AsyncOpenAI

T = TypeVar("T")
R = TypeVar("R", bound=Reply)
C = TypeVar("C", bound=BaseChoice)

_EMBEDDING_BATCH = 32
_JSON: TypeAdapter[JsonValue] = TypeAdapter(JsonValue)


class Endpoint:
    """Sends requests, with a bound on how many run at once, a timeout and retries.

    Calls raise `UserError` for a wrong setting, `RefusedError` for a request that is too long or is filtered, and
    `ServiceError` for any other lasting failure. Their `read` functions raise `TryAgain` for a useless reply.
    """

    def __init__(
        self,
        service: str,
        settings: EndpointSettings,
        keys: Keys,
        retry: RetrySettings,
        usage: Usage,
        *,
        direct: bool = False,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        names = SETTING_NAMES[service]
        if not (settings.base_url and settings.model):
            raise UserError(f"The {service} needs both {names.address} and {names.model}.")
        self._service = service
        self._settings = settings
        self._keys = keys
        self._usage = usage
        self._retrier = Retrier(service, retry, usage)
        self._slots = asyncio.Semaphore(settings.concurrency)
        key = getattr(keys, names.key.lower())
        self._make_client = partial(make_client, settings.base_url, key, direct=direct, headers=headers)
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
        """Return what `read` makes of the reply's text. `options` go into the request's body as they are."""

        def read_text(choice: ChatChoice) -> T:
            if choice.message.refusal:
                said = self._keys.hide_in(choice.message.refusal)
                raise RefusedError(self._service, f"the model declined: {said[:300]!r}")
            if choice.ending == "limit" and not accept_cut_off:
                raise TryAgain("the reply was cut off by a token limit")
            if choice.message.content is None:
                raise TryAgain("the reply has no content")
            return read(choice.message.text)

        return await self.generate(
            "/chat/completions", {**options, "messages": messages}, Choices[ChatChoice], read_text
        )

    async def generate(self, path: str, body: dict[str, Any], shape: type[Choices[C]], read: Callable[[C], T]) -> T:
        """Return what `read` makes of the reply's first choice, unless the server broke it off or withheld it."""

        def read_first(reply: Choices[C]) -> T:
            if not reply.choices:
                raise TryAgain("the reply has no choices")
            choice = reply.choices[0]
            if choice.error:
                raise self._error_for(Refusal.of(200, choice.error, self._keys), body)
            reason = self._keys.hide_in(f"finish_reason: {choice.finish_reason}")[:100]
            if choice.ending == "gave_up":
                raise TryAgain(f"the server broke off its reply ({reason})")
            if choice.ending == "blocked":
                raise RefusedError(self._service, f"the server withheld the reply ({reason})")
            choice.prompt_tokens = reply.usage.prompt_tokens if reply.usage else None
            return read(choice)

        return await self._request(path, body, shape, read_first)

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors = []
        for start in range(0, len(texts), _EMBEDDING_BATCH):
            batch = texts[start : start + _EMBEDDING_BATCH]
            read = partial(EmbeddingsReply.vectors, count=len(batch))
            body = {"input": batch, "encoding_format": "float"}
            vectors += await self._request("/embeddings", body, EmbeddingsReply, read)
        return vectors

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    async def _request(self, path: str, body: dict[str, Any], shape: type[R], read: Callable[[R], T]) -> T:
        async with self._opening:
            client = self._client = self._client or await asyncio.to_thread(self._make_client)

        async def attempt() -> T:
            reply = await self._post(client, path, {**body, "model": self._settings.model}, shape)
            self._has_worked = True
            for name, count in reply.usage or ():
                self._usage[f"{self._service}/{name}"] += count or 0
            try:
                return read(reply)
            except TryAgain as useless:
                raise TryAgain(self._keys.hide_in(str(useless)), useless.after) from None

        return await self._retrier.run(attempt, self._slots)

    async def _post(self, client: "AsyncOpenAI", path: str, body: dict[str, Any], shape: type[R]) -> R:
        import openai

        if client.is_closed():
            raise ServiceError(self._service, "its client was closed during the request")
        url, timeout = self._settings.base_url, self._settings.timeout
        content = encodable(json.dumps(body, ensure_ascii=False)).encode()
        failure: Exception
        try:
            # The library's own timeout starts afresh with every byte.
            async with asyncio.timeout(timeout):
                reply = _JSON.validate_json(await client.post(path, content=content, cast_to=bytes))
            if not holds_error(reply):
                return shape.model_validate(reply)
            failure = self._error_for(Refusal.of(200, reply, self._keys), body)
        except ValidationError as error:
            failure = TryAgain(f"the reply is not in OpenAI's format ({first_problem(error)})")
        except TimeoutError:
            failure = TryAgain(f"no reply from {url} within {timeout:g} s")
        except openai.APIConnectionError as error:
            failure = TryAgain(self._keys.hide_in(f"no connection to {url}: {error.__cause__!r}"))
        except openai.APIStatusError as error:
            wait = retry_after(error.response.headers.get("retry-after"))
            failure = self._error_for(Refusal.of(error.status_code, error.body, self._keys, wait), body)
        # Raised out here, so that it is not chained to the library's error, which holds the key.
        raise failure

    def _error_for(self, refusal: Refusal, body: Mapping[str, Any]) -> Exception:
        return error_for(refusal, self._service, self._settings, sent=body.keys(), has_worked=self._has_worked)
