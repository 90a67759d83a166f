"""Requests to the server, and what its refusals mean.

The client's API methods accept only servers of its major version, so plain JSON goes through its transport.
"""

import asyncio
import logging
import ssl
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError

from contextpilot.clients.keys import Keys
from contextpilot.clients.retry import TryAgain, retry_after
from contextpilot.documents.search.elasticsearch.access import authorization, server_address, ssl_context
from contextpilot.documents.search.elasticsearch.messages import SearchRequest
from contextpilot.errors import UserError
from contextpilot.messages import strings_in
from contextpilot.settings.services import SearchSettings

if TYPE_CHECKING:
    from elasticsearch import AsyncElasticsearch

T = TypeVar("T", bound=BaseModel)

_CONNECTIONS = 32
_QUOTED_CHARS = 400


class SearchRefusal(TryAgain):
    """A reply with an error status. `kind` is the server's name for the error, if it gave one."""

    def __init__(self, problem: str, status: int, kind: str, after: float) -> None:
        super().__init__(problem, after)
        self.status = status
        self.kind = kind


class IndexNotFound(SearchRefusal):
    """There is no such index."""


class Connection:
    """A pool of connections to the server. Use it from one event loop, until `aclose`."""

    def __init__(self, settings: SearchSettings, keys: Keys) -> None:
        self.address = server_address(settings)
        self._settings = settings
        self._keys = keys
        self._authorization = authorization(keys)
        self._client: AsyncElasticsearch | None = None
        self._opening = asyncio.Lock()
        self._has_logged_in = False

    async def send(self, request: SearchRequest, reply: type[T]) -> T:
        """Send once. Raises `UserError` for a wrong login or certificate, and `TryAgain` for any other fault."""
        status, wait, body = await self._exchange(request)
        if not 200 <= status < 300:
            raise self._refusal(status, wait, body)
        self._has_logged_in = True
        try:
            return reply.model_validate(body)
        except ValidationError:
            raise TryAgain(f"{self.address} did not answer as a search server does: {self.quote(body)}") from None

    async def aclose(self) -> None:
        if self._client:
            await self._client.close()
            self._client = None

    def quote(self, reply: Any) -> str:
        """Put the words of a reply on one short line, with no key among them."""
        # Not `str(reply)`, whose escapes would keep a key from being recognised.
        text = self._keys.hide_in(" ".join(dict.fromkeys(strings_in(reply))))
        if self._authorization:
            text = text.replace(self._authorization.partition(" ")[2], "***")
        return " ".join(text.split())[:_QUOTED_CHARS]

    async def _exchange(self, request: SearchRequest) -> tuple[int, float, Any]:
        async with self._opening:
            client = self._client = self._client or await asyncio.to_thread(self._open)
        from elasticsearch import ConnectionTimeout, SerializationError, TransportError

        headers = {"accept": "application/json"}
        if request.body is not None:
            headers["content-type"] = "application/x-ndjson" if isinstance(request.body, bytes) else "application/json"
        if self._authorization:
            headers["authorization"] = self._authorization
        try:
            meta, body = await client.transport.perform_request(
                request.method,
                request.target,
                body=request.body,
                headers=headers,
                request_timeout=self._settings.timeout,
                max_retries=0,
            )
        except ConnectionTimeout:
            raise TryAgain(f"{self.address} did not answer within {self._settings.timeout:g} s") from None
        except SerializationError:
            raise TryAgain(f"{self.address} did not answer in JSON, as a search server does") from None
        except TransportError as error:
            # The transport empties `error.errors`, where the cause is meant to be.
            raise self._no_connection(error.__context__ or error) from None
        return meta.status, retry_after(meta.headers.get("retry-after")), body

    def _open(self) -> "AsyncElasticsearch":
        from elasticsearch import AsyncElasticsearch

        # It would warn of every failed request, and at DEBUG log replies, which can quote a key.
        logging.getLogger("elastic_transport").setLevel(logging.ERROR)
        tls: dict[str, Any] = (
            {"ssl_context": ssl_context(self._settings.ca_cert)} if self.address.startswith("https") else {}
        )
        return AsyncElasticsearch(self.address, connections_per_node=_CONNECTIONS, **tls)

    def _no_connection(self, cause: BaseException) -> Exception:
        detail = self.quote(str(cause))
        if isinstance(cause, ssl.SSLCertVerificationError):
            return UserError(f"Cannot verify the search server at {self.address}. Check ES_CA_CERT. {detail}")
        if isinstance(cause, ssl.SSLError) and not self._has_logged_in and "EOF" not in detail:
            return UserError(f"The search server at {self.address} does not accept https. Check ES_HOST. {detail}")
        return TryAgain(
            f"nothing answers at {self.address} ({detail}). Start a server with `bash sh/start_elasticsearch.sh`, "
            "check ES_HOST and ES_PORT, or search without one: contextpilot.search.backend=embedded"
        )

    def _refusal(self, status: int, wait: float, body: Any) -> Exception:
        error = body.get("error", body) if isinstance(body, dict) else body
        kind = str(error.get("type", "")) if isinstance(error, dict) else ""
        problem = f"{self.address} answered {status}: {self.quote(error)}"
        # A server that is restarting may refuse a good login until it has loaded its users. A block is not about us.
        if (status == 401 and not self._has_logged_in) or (status == 403 and kind != "cluster_block_exception"):
            return UserError(
                "The search server refuses access. Check ES_USER and ES_PASS, or ES_API_KEY, and their rights to the "
                f"indexes {self._settings.index_prefix}-*. {problem}"
            )
        return (IndexNotFound if kind == "index_not_found_exception" else SearchRefusal)(problem, status, kind, wait)
