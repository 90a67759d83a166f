"""Requests through the `openai` client."""

import asyncio
from typing import TYPE_CHECKING, Any

from contextpilot.clients.transport import Answer, Refused, Unreachable

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_PLAIN_HEADERS = {"accept", "accept-encoding", "connection", "content-length", "content-type", "host", "user-agent"}


class LibraryTransport:
    def __init__(self, base_url: str, key: str | None) -> None:
        self._base_url = base_url
        self._key = key
        self._opening = asyncio.Lock()
        self._client: AsyncOpenAI | None = None

    async def open(self) -> None:
        async with self._opening:
            # Importing the library and loading the CA store would stall the loop for a second.
            self._client = self._client or await asyncio.to_thread(self._make_client)

    async def post(self, path: str, body: dict[str, Any]) -> Answer:
        import openai

        if self._client is None:
            return Unreachable("the client is closed")
        try:
            return await self._client.post(path, body=body, cast_to=bytes)
        except openai.APIConnectionError as error:
            return Unreachable(repr(error.__cause__))
        except openai.APIStatusError as error:
            return Refused(error.status_code, error.body, error.response.headers.get("retry-after"))

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    def _make_client(self) -> "AsyncOpenAI":
        import openai

        return openai.AsyncOpenAI(
            base_url=self._base_url,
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
