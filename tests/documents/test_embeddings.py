import asyncio
import random

import numpy as np
import pytest

from contextpilot.clients.endpoint import Endpoint
from contextpilot.clients.keys import Keys
from contextpilot.clients.service import Service
from contextpilot.clients.usage import Usage
from contextpilot.documents.embeddings import Embedder, make_embedder
from contextpilot.errors import ServiceError, UserError
from contextpilot.settings import Settings
from tests.support.openai_server import OpenAIServer, error, in_turn, word_vectors

KEYS = Keys(embeddings_api_key="own-key")


@pytest.fixture
def server():
    with OpenAIServer(word_vectors, key="own-key") as server:
        yield server


@pytest.fixture
def settings(server):
    section = {"base_url": server.url, "model": server.model, "max_bytes": 20}
    return Settings.model_validate({"embeddings": section, "retry": {"attempts": 2, "first_wait": 0}})


@pytest.fixture
async def embedder(settings):
    embedder = make_embedder(settings, KEYS, Usage())
    yield embedder
    await embedder.aclose()


def inputs(server):
    return [request.body["input"] for request in server.requests]


def test_with_no_address_there_is_no_embedder():
    assert make_embedder(Settings(), KEYS, Usage()) is None


async def test_cosines_match_numpy_while_episodes_share_a_small_cache(server, settings):
    vectors = {str(name): vector for name, vector in enumerate(np.random.default_rng(0).normal(size=(80, 7)))}
    server.respond = lambda request: [vectors[text].tolist() for text in request.body["input"]]
    endpoint = Endpoint("embeddings", settings.embeddings, KEYS, settings.retry, Usage())
    embedder, chance = Embedder(endpoint, 20, cached_texts=5), random.Random(0)

    async def compare(first, *rest):
        unit = {name: vectors[name] / np.linalg.norm(vectors[name]) for name in (first, *rest)}
        expected = [unit[first] @ unit[name] for name in rest]
        assert await embedder.similarities(first, rest) == pytest.approx(expected, abs=1e-5)

    for _ in range(3):
        await asyncio.gather(*(compare(*chance.choices(list(vectors), k=chance.randint(1, 70))) for _ in range(6)))
    await embedder.aclose()


async def test_a_text_is_embedded_once_until_it_is_the_longest_unused(server, settings):
    usage = Usage()
    embedder = Embedder(Endpoint("embeddings", settings.embeddings, KEYS, settings.retry, usage), 20, 3)
    for first, *rest in ("abbc", "ab", "ad", "ab", "ac"):
        await embedder.similarities(first, rest)
    await embedder.aclose()
    assert inputs(server) == [["a", "b", "c"], ["d"], ["c"]]


async def test_blank_texts_are_not_sent_and_long_ones_are_cut_between_characters(server, embedder):
    assert await embedder.similarities(" ", ["a"]) == await embedder.similarities("a", [""]) == [0]
    assert await embedder.similarities("a", []) == []
    assert await embedder.similarities("灯" * 10**5, ["\n", "灯" * 7]) == [0, 1]
    assert inputs(server) == [["灯" * 6]]


async def test_zero_huge_and_tiny_vectors(server, embedder):
    server.respond = in_turn([[3, 4], [0, 0], [3e300, 4e300], [-3e-300, -4e-300]])
    assert await embedder.similarities("a", ["zero", "huge", "tiny"]) == [0, 1, -1]
    assert await embedder.similarities("zero", ["zero"]) == [0]


@pytest.mark.parametrize("vectors", [[[1, 0], [1]], [[1, 0]], [[], []], [[1, 0], [float("nan"), 0]]])
async def test_useless_vectors_are_an_outage_and_are_not_kept(server, embedder, vectors):
    server.respond = in_turn(vectors, vectors, [[1, 0], [1, 0]])
    with pytest.raises(ServiceError, match="embeddings failed"):
        await embedder.similarities("a", ["b"])
    assert await embedder.similarities("a", ["b"]) == [1]


async def test_vectors_of_two_models_are_never_compared(server, embedder):
    server.respond = in_turn([[1, 0], [1, 0]], [[1, 0, 0]], [[0, 1, 0], [1, 0, 0]])
    assert await embedder.similarities("a", ["b"]) == [1]
    with pytest.raises(ServiceError, match=r"lengths \[2, 3\]"):
        await embedder.similarities("a", ["c"])
    assert await embedder.similarities("a", ["c"]) == [0]


async def test_check_finds_a_wrong_key_and_too_short_a_window(server, embedder):
    assert isinstance(embedder, Service)
    await embedder.check()
    server.respond = lambda request: error(400, "Too long.") if len(request.body["input"][0]) >= 20 else [[1]]
    with pytest.raises(ServiceError, match=r"embeddings\.max_bytes.*Too long"):
        await embedder.check()
    server.key = "another"
    with pytest.raises(UserError, match="EMBEDDINGS_API_KEY"):
        await embedder.check()
