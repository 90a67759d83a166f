from contextlib import aclosing

import pytest

from contextpilot.clients.connection import _proxy_for, make_client
from contextpilot.clients.endpoint import Endpoint
from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.errors import UserError
from contextpilot.settings.services import EndpointSettings, RetrySettings
from tests.support.openai_server import OpenAIServer, in_turn


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for scheme in ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{scheme}_proxy", raising=False)
        monkeypatch.delenv(f"{scheme.upper()}_PROXY", raising=False)


async def ask(url, **options):
    settings = EndpointSettings(base_url=url, model="test-model")
    async with aclosing(
        Endpoint("judge", settings, Keys(openai_api_key="key"), RetrySettings(attempts=1), Usage(), **options)
    ) as to:
        return await to.chat([{"role": "user", "content": "hi"}], str)


async def test_given_headers_go_along_and_a_trailing_slash_does_no_harm():
    with OpenAIServer(in_turn("fine"), key="key") as server:
        assert await ask(f"{server.url}/", headers={"X-data-parallel-rank": "1"}) == "fine"
    assert server.requests[0].headers["x-data-parallel-rank"] == "1"
    assert server.requests[0].headers["content-type"] == "application/json"


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "all_proxy"])
async def test_the_proxy_is_used_but_never_for_loopback_or_our_own_server(monkeypatch, variable):
    with OpenAIServer() as proxy, OpenAIServer(in_turn("fine")) as server:
        monkeypatch.setenv(variable, proxy.url.removesuffix("/v1"))
        assert await ask(server.url) == "fine"
        monkeypatch.setattr("contextpilot.clients.connection._is_local", lambda host: False)
        assert await ask(server.url, direct=True) == "fine"
        with pytest.raises(UserError, match="HTTP 404"):
            await ask(server.url)
    assert [request.path for request in proxy.requests] == [f"{server.url}/chat/completions"]
    assert len(server.requests) == 2


def test_every_name_of_this_machine_and_no_proxy_bypass_the_proxy(monkeypatch):
    monkeypatch.setenv("http_proxy", "127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "inside.invalid,fd00::/8")
    for host in ("localhost", "LOCALHOST.", "judge.localhost", "127.0.1.1", "[::1]", "0.0.0.0", "a.inside.invalid"):
        assert _proxy_for(f"http://{host}:8000/v1") is None
    for host in ("localhost.invalid", "127.0.0.1.invalid", "192.0.2.1"):
        assert _proxy_for(f"http://{host}:8000/v1") == "http://127.0.0.1:9"


async def test_an_unusable_proxy_is_named_without_its_login_and_does_not_touch_loopback(monkeypatch):
    monkeypatch.setenv("all_proxy", "gopher://user:planted@127.0.0.1:9")
    with pytest.raises(UserError, match="all_proxy") as caught:
        make_client("http://judge.invalid/v1", None)
    assert "planted" not in str(caught.value)
    with OpenAIServer(in_turn("fine")) as server:
        assert await ask(server.url) == "fine"
