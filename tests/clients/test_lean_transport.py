from contextlib import aclosing

import pytest

from contextpilot.clients.lean_transport import LeanTransport
from contextpilot.clients.transport import Refused
from tests.support.openai_server import OpenAIServer, Reply, in_turn, rate_limit


async def post(url, text="hi", **options):
    async with aclosing(LeanTransport(url, "key", **options)) as transport:
        await transport.open()
        return await transport.post(
            "/chat/completions", {"model": "test-model", "messages": [{"role": "user", "content": text}]}
        )


async def test_half_a_surrogate_pair_is_sendable_and_the_key_goes_along():
    with OpenAIServer(in_turn("fine"), key="key") as server:
        assert b"fine" in await post(f"{server.url}/", "hi \ud83d")
    assert server.requests[0].prompt == "hi \ufffd"


@pytest.mark.parametrize(
    ("reply", "refusal"),
    [
        (Reply("Moved", 307, {"Location": "/v1/embeddings"}), Refused(307, "Moved", None)),
        (rate_limit(7), Refused(429, {"message": "Slow down."}, "7")),
        (Reply({"detail": "No."}, 400), Refused(400, {"detail": "No."}, None)),
    ],
)
async def test_a_refusal_comes_back_whole_and_no_redirect_is_followed(reply, refusal):
    with OpenAIServer(in_turn(reply)) as server:
        assert await post(server.url) == refusal
    assert len(server.requests) == 1


async def test_the_environments_proxy_is_used_but_never_for_loopback_or_our_own_server(monkeypatch):
    with OpenAIServer(in_turn("fine")) as proxy, OpenAIServer(in_turn("fine")) as local:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "elsewhere.invalid")
        await post(local.url)
        with OpenAIServer(in_turn("fine"), address=("127.0.0.2", 0)) as other:
            await post(other.url, direct=True)
            await post(other.url)
    assert [request.path for request in proxy.requests] == [f"{other.url}/chat/completions"]
    assert len(local.requests) == len(other.requests) == 1
