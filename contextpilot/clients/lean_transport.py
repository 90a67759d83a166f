"""Requests through aiohttp, for the policy: the `openai` client takes more CPU time than all the rest of a turn."""

import contextlib
import json
import urllib.request
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic_core import PydanticSerializationError, to_json

from contextpilot.clients.transport import Answer, Refused, Unreachable, sendable

if TYPE_CHECKING:
    from aiohttp import ClientSession

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# Under the 5 s after which vLLM and llama.cpp close an idle connection.
_KEEP_ALIVE_SECONDS = 4


class LeanTransport:
    def __init__(
        self, base_url: str, key: str | None, *, direct: bool = False, headers: Mapping[str, str] | None = None
    ) -> None:
        """With `direct`, no proxy is used, whatever the environment says."""
        self._base_url = base_url.rstrip("/")
        self._headers = {"content-type": "application/json", **(headers or {})} | (
            {"authorization": f"Bearer {key}"} if key else {}
        )
        self._proxy = None if direct else _proxy_for(base_url)
        self._session: ClientSession | None = None

    async def open(self) -> None:
        if self._session is None:
            import aiohttp

            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
                headers=self._headers,
            )

    async def post(self, path: str, body: dict[str, Any]) -> Answer:
        try:
            data = to_json(body)
        except PydanticSerializationError:
            data = sendable(json.dumps(body, ensure_ascii=False)).encode()
        return await self._send("POST", path, data=data)

    async def get(self, path: str) -> Answer:
        await self.open()
        return await self._send("GET", path)

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _send(self, method: str, path: str, **parts: Any) -> Answer:
        import aiohttp

        if self._session is None:
            return Unreachable("the client is closed")
        try:
            async with self._session.request(
                method, self._base_url + path, allow_redirects=False, proxy=self._proxy, **parts
            ) as response:
                body = await response.read()
        except aiohttp.ClientResponseError as error:
            # Its own text would quote the proxy's address, login included.
            return Unreachable(f"{type(error).__name__}: {error.status} {error.message}")
        except (aiohttp.ClientError, OSError) as error:
            return Unreachable(f"{type(error).__name__}: {error}")
        if response.status < 300:
            return body
        return Refused(response.status, _error_in(body), response.headers.get("retry-after"))


def _proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    if parts.hostname in _LOOPBACK or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxy = urllib.request.getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _error_in(body: bytes) -> object:
    text = body.decode(errors="replace")
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(text)
        return value.get("error", value) if isinstance(value, dict) else value
    return text
