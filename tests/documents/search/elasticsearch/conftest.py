import secrets

import pytest

from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.documents.search.elasticsearch import SearchServer
from contextpilot.settings import DocumentSettings
from contextpilot.settings.services import RetrySettings, SearchSettings
from tests.documents.search.elasticsearch.proxy import Proxy
from tests.support.search_server import chunks_of, search_server  # noqa: F401


class Worker:
    """What one agent worker has: its own client, and its own counts."""

    def __init__(self, settings, keys, retry):
        self.usage = Usage()
        self.server = SearchServer(settings, keys, retry, self.usage)

    def index(self, *texts):
        return self.server.index(chunks_of(texts), DocumentSettings())


@pytest.fixture
def prefix():
    return f"t.{secrets.token_hex(4)}"


@pytest.fixture
async def connect(prefix):
    workers = []

    def connect(target, keys=None, attempts=4, wait=0, **settings):
        where = SearchSettings(**{"host": getattr(target, "address", target), "index_prefix": prefix} | settings)
        workers.append(
            Worker(where, keys or Keys(), RetrySettings(attempts=attempts, first_wait=wait, longest_wait=wait))
        )
        return workers[-1]

    yield connect
    for worker in workers:
        await worker.server.aclose()


@pytest.fixture
def proxy(search_server):  # noqa: F811
    with Proxy(search_server.port) as proxy:
        yield proxy
