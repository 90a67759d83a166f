"""Building, sharing and evicting, on the real server."""

import asyncio
import random
import threading
import time

import pytest

from contextpilot.clients.service import Service
from contextpilot.documents.search.elasticsearch import index as index_module
from contextpilot.documents.search.tantivy import EmbeddedIndex
from contextpilot.errors import ServiceError
from contextpilot.settings import DocumentSettings
from tests.support.search_server import chunks_of

TEXTS = ("gull over the harbour", "a tern and a gull", "nothing here")


async def embedded(*texts):
    return await EmbeddedIndex(chunks_of(texts), DocumentSettings()).search(["gull"])


def names(server, prefix):
    return {index.rsplit("-", 1)[0] for index in server.indexes(prefix)}


async def test_one_build_serves_all_rollouts_and_workers(search_server, connect, prefix):
    first, second = connect(search_server), connect(search_server)
    index = first.index(*TEXTS)
    assert search_server.indexes(prefix) == []
    results = await asyncio.gather(*(index.search(["gull"]) for _ in range(16)))
    results.append(await second.index(*TEXTS).search(["gull"]))
    assert results == [await embedded(*TEXTS)] * 17
    assert (first.usage["search/builds"], second.usage["search/builds"]) == (1, 0)
    assert len(search_server.indexes(prefix)) == 1


async def test_other_documents_and_chunkings_change_no_score(search_server, connect, prefix):
    worker = connect(search_server)
    for texts in (TEXTS, ["gull"] * 9, [" ".join(TEXTS)], TEXTS):
        assert await worker.index(*texts).search(["gull"]) == await embedded(*texts)
    assert len(search_server.indexes(prefix)) == 3


async def test_words_and_chinese_score_as_in_the_embedded_index(search_server, connect):
    draw, pieces = random.Random(0), [*"北京大学在读书", *(f" w{number} " for number in range(20))]
    texts = ["".join(draw.choices(pieces, k=draw.randrange(300))) for _ in range(60)]
    indexes = connect(search_server).index(*texts), EmbeddedIndex(chunks_of(texts), DocumentSettings())
    for _ in range(20):
        keywords = [*draw.sample(pieces, 2), "".join(draw.sample(pieces[:7], 3))]
        results = [await index.search(keywords) for index in indexes]
        theirs, ours = [{hit.chunk_id: hit.score for hit in result.hits} for result in results]
        assert len(ours) == 10
        assert theirs == pytest.approx(ours, rel=1e-4)


async def test_of_builders_that_race_one_wins_and_all_get_its_scores(search_server, proxy, connect, prefix):
    together = threading.Barrier(3, timeout=60)

    def hold_until_all_publish(request):
        if request.target == "/_aliases":
            together.wait()
        return proxy.forward(request)

    proxy.answer = hold_until_all_publish
    workers = [connect(proxy, attempts=1) for _ in range(3)]
    results = await asyncio.gather(*(worker.index(*TEXTS).search(["gull"]) for worker in workers))
    assert results == [await embedded(*TEXTS)] * 3
    assert sum(worker.usage["search/builds"] for worker in workers) == len(search_server.indexes(prefix)) == 1


async def test_a_dead_builders_half_is_never_searched_and_is_collected(search_server, proxy, connect, prefix):
    texts = [f"gull {'sand' * 20} " * 15_000] * 2 + ["gull"]
    # The builder is cut off after the first of its two bulk requests.
    proxy.answer = lambda request: None if any("_bulk" in s.target for s in proxy.seen[:-1]) else proxy.forward(request)
    with pytest.raises(ServiceError):
        await connect(proxy, attempts=1).index(*texts).search(["gull"])
    (half,) = search_server.indexes(prefix)
    search_server.request("POST", f"/{half}/_refresh")
    assert search_server.request("GET", f"/{half}/_count")["count"] == 2

    worker = connect(search_server, attempts=1)
    assert len((await worker.index(*texts).search(["gull"])).hits) == 3
    assert half in search_server.indexes(prefix), "its builder might still be at work"
    mark = {"made_by": "contextpilot", "used_at": time.time() - 3600}
    search_server.request("PUT", f"/{half}/_mapping", {"_meta": mark})
    await worker.index("gull").search(["gull"])
    assert half not in search_server.indexes(prefix)


@pytest.mark.parametrize("step", ["_bulk", "_refresh", "_aliases"])
async def test_an_index_that_vanishes_during_its_build_is_built_anew(search_server, proxy, connect, prefix, step):
    def delete_first(request):
        search_server.request("DELETE", f"/{search_server.indexes(prefix)[0]}")
        return proxy.forward(request)

    proxy.once(step, delete_first)
    worker = connect(proxy)
    assert await worker.index(*TEXTS).search(["gull"]) == await embedded(*TEXTS)
    assert worker.usage["search/failures"] == len(search_server.indexes(prefix)) == 1


@pytest.mark.parametrize(("method", "path"), [("DELETE", ""), ("POST", "/_close"), ("DELETE", "/_doc/0?refresh")])
async def test_an_index_that_is_gone_or_damaged_is_built_again(search_server, connect, prefix, method, path):
    index = connect(search_server).index(*TEXTS)
    before = await index.search(["gull"])
    (old,) = search_server.indexes(prefix)
    search_server.request(method, f"/{old}{path}")
    assert await index.search(["gull"]) == before
    (new,) = search_server.indexes(prefix)
    assert new != old


async def test_the_index_that_no_worker_has_used_for_longest_goes(search_server, connect, prefix, monkeypatch):
    monkeypatch.setattr(index_module, "_MARK_EVERY_SECONDS", 0)
    builder, reader = connect(search_server, live_indexes=2), connect(search_server, live_indexes=2)
    one, two, three = (builder.index(text) for text in ("gull one", "gull two", "gull three"))
    for index in (one, two, reader.index("gull one"), three):
        await index.search(["gull"])
    assert names(search_server, prefix) == {one.name, three.name}
    assert await two.search(["gull"]) == await embedded("gull two")
    assert builder.usage["search/evictions"] == 2


async def test_an_index_from_before_a_change_of_folding_is_reused_or_evicted_and_never_misread(
    search_server, connect, prefix, monkeypatch
):
    worker = connect(search_server, live_indexes=2)
    with monkeypatch.context() as earlier:
        earlier.setattr(index_module, "terms", lambda text: text.lower().split())
        stale, plain = worker.index("Łodz gull"), worker.index("gull")
        for index in (stale, plain):
            await index.search(["gull"])
    # The name that the first release gave it.
    assert worker.index("gull").name == plain.name == f"{prefix}-chunks-b1b1ed75557d90a549bd345947d114f0"
    fresh = worker.index("Łodz gull")
    assert [hit.chunk_id for hit in (await fresh.search(["lodz"])).hits] == [0]
    assert names(search_server, prefix) == {plain.name, fresh.name}


async def test_builds_that_start_together_exceed_the_limit_only_until_the_next(search_server, connect, prefix):
    worker = connect(search_server, live_indexes=2)
    for batch in ("abc", "def", "g"):
        await asyncio.gather(*(worker.index(letter).search([letter]) for letter in batch))
    assert len(search_server.indexes(prefix)) == worker.usage["search/builds"] - worker.usage["search/evictions"] == 2


async def test_eviction_spares_all_that_is_not_ours(search_server, proxy, connect, prefix):
    mark = {"mappings": {"_meta": {"made_by": "contextpilot", "used_at": 0}}}
    tail = f"chunks-{'0' * 32}-{'0' * 12}"
    others = {f"{prefix}-{tail}": {}, f"{prefix}-{tail}-copy": mark, f"{prefix}x-{tail}": mark}
    for index, body in others.items():
        search_server.request("PUT", f"/{index}", body)
    await connect(search_server, index_prefix=f"{prefix}-chunks").index("gull").search(["gull"])
    before = search_server.indexes(prefix)
    worker = connect(proxy, live_indexes=1)
    for text in ("gull one", "gull two"):
        await worker.index(text).search(["gull"])
    assert set(before) < set(search_server.indexes(prefix))
    (deleted,) = (request.target for request in proxy.seen if request.method == "DELETE")
    assert deleted.rsplit("-", 1)[0] == f"/{worker.index('gull one').name}"


async def test_a_server_that_is_out_of_shards_gets_ours_back(search_server, connect, prefix):
    def limit_shards(count):
        search_server.request("PUT", "/_cluster/settings", {"transient": {"cluster.max_shards_per_node": count}})

    worker = connect(search_server, attempts=1)
    one, two = worker.index("gull one"), worker.index("gull two")
    await one.search(["gull"])
    health = search_server.request("GET", "/_cluster/health")
    limit_shards(health["active_shards"] + health["unassigned_shards"] + health["initializing_shards"])
    try:
        assert await two.search(["gull"]) == await embedded("gull two")
        with pytest.raises(ServiceError, match="shards open"):
            await connect(search_server, index_prefix=f"{prefix}.late").index("gull").search(["gull"])
    finally:
        limit_shards(None)
    assert names(search_server, prefix) == {two.name}


async def test_a_check_builds_searches_and_leaves_nothing(search_server, connect, prefix):
    worker = connect(search_server, attempts=1)
    assert isinstance(worker.server, Service)
    await asyncio.gather(worker.server.check(), worker.server.check())
    assert (worker.usage["search/builds"], search_server.indexes(prefix)) == (2, [])
