"""The tools that lean on a service."""

import math
from dataclasses import replace

import pytest

from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.documents.compression import make_compressor
from contextpilot.documents.embeddings import make_embedder
from contextpilot.errors import ServiceError
from contextpilot.settings import Settings
from tests.support.openai_server import SERVER_ERROR, OpenAIServer, in_turn


def by_summary(request):
    """A memory's summary is its cosine with the memory whose summary is 1."""
    cosines = [float(text.split()[0]) for text in request.body["input"]]
    return [[cosine, math.sqrt(1 - cosine**2)] for cosine in cosines]


@pytest.fixture
async def server(fresh):
    with OpenAIServer(by_summary) as server:
        address = {"base_url": server.url, "model": server.model}
        settings = Settings.model_validate(
            {"embeddings": address, "compression": {"backend": "endpoint", **address}, "retry": {"attempts": 1}}
        )
        compressor, embedder = (make(settings, Keys(), Usage()) for make in (make_compressor, make_embedder))
        fresh.workspace = replace(fresh.workspace, compressor=compressor, embedder=embedder)
        await fresh.ok("memorize", key="k", summary="1", content="the keeper", entities="Ada")
        yield server
        await compressor.aclose()
        await embedder.aclose()


async def scores(driver, **arguments):
    result = await driver.ok("loadMemory", key="k", **arguments)
    return [(memory["key"], memory["score"]) for memory in result["related_memories"]]


async def test_similarity_adds_1_to_5_points_from_a_cosine_of_055(fresh, server):
    for cosine in ("-1", "0.549", "0.55", "0.775", "1"):
        await fresh.ok("memorize", key=cosine, summary=cosine, content="c")
    await fresh.ok("memorize", key="both", summary="0.6", content="c", entities="Ada")
    await fresh.ok("memorize", key="entity", summary="0", content="c", entities="Ada")
    assert await scores(fresh, max_related=9) == [("1", 5), ("both", 4.44), ("0.775", 3), ("entity", 3), ("0.55", 1)]


async def test_only_new_texts_are_embedded_and_only_when_needed(fresh, server):
    assert await scores(fresh) == []
    await fresh.ok("memorize", key="other", summary="0", content="c")
    assert (await scores(fresh, max_related=0), server.requests) == ([], [])
    assert await scores(fresh) == []
    await fresh.ok("updateMemory", key="other", mode="append", new_summary="1", new_content="d")
    assert await scores(fresh) == [("other", 5)]
    assert [request.body["input"] for request in server.requests] == [["1\nthe keeper", "0\nc"], ["1\nc\nd"]]


async def test_the_endpoint_s_text_replaces_the_message(fresh, server):
    server.respond = in_turn("Ada kept it, and then some more.")
    await fresh.ok("compressContext", msg_id=2, compression_rate=60)
    assert fresh.shown(2).content == "[compressed] Ada kept it,"


@pytest.mark.parametrize(("name", "arguments"), [("loadMemory", {"key": "k"}), ("compressContext", {"msg_id": 2})])
async def test_an_outage_is_not_shown_to_the_agent(fresh, server, name, arguments):
    await fresh.ok("memorize", key="other", summary="1", content="c", entities="Ada")
    server.respond = in_turn(SERVER_ERROR)
    with pytest.raises(ServiceError):
        await fresh.call(name, **arguments)
