"""The `openai` client, set up to follow no redirect, never retry, and send no key but its own."""

import ipaddress
import ssl
import urllib.request
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from contextpilot.errors import UserError

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_PLAIN_HEADERS = {"accept", "accept-encoding", "connection", "content-length", "content-type", "host", "user-agent"}
# Under the 5 s after which vLLM and llama.cpp close an idle connection.
_KEEP_ALIVE_SECONDS = 4


def make_client(
    base_url: str, key: str | None, *, direct: bool = False, headers: Mapping[str, str] | None = None
) -> "AsyncOpenAI":
    """Make a client; `direct` ignores any proxy. Call it in a thread, since importing the library takes a second."""
    import openai

    async def set_headers(request: Any) -> None:
        # The library adds headers from OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and more, whoever the server is.
        for name in set(request.headers) - _PLAIN_HEADERS:
            del request.headers[name]
        request.headers.update(headers or {})
        if key:
            request.headers["authorization"] = f"Bearer {key}"

    # The type comes from httpx or httpx2, whichever this version of the library uses.
    limits = type(openai.DEFAULT_CONNECTION_LIMITS)(keepalive_expiry=_KEEP_ALIVE_SECONDS)
    try:
        http_client = openai.DefaultAsyncHttpxClient(
            trust_env=False,
            proxy=None if direct else _proxy_for(base_url),
            verify=ssl.create_default_context(),
            limits=limits,
            follow_redirects=False,
            event_hooks={"request": [set_headers]},
        )
    except (ImportError, ValueError):
        # The library's message may quote the proxy's login.
        raise UserError(
            f"Cannot use the environment's proxy for {base_url}. Check http_proxy, https_proxy and all_proxy, or add "
            "the host to no_proxy. A SOCKS proxy needs `pip install socksio`."
        ) from None
    return openai.AsyncOpenAI(base_url=base_url, api_key="unused", max_retries=0, timeout=None, http_client=http_client)


def _proxy_for(url: str) -> str | None:
    """Return the environment's proxy for `url`. This machine's own servers get none, since no proxy reaches them."""
    parts = urlsplit(url)
    if _is_local(parts.hostname or "") or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
