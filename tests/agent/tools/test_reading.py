import pytest

from contextpilot.agent import Effect
from tests.agent.driver import TEXT, payload


async def test_analyze_and_index(fresh):
    document = fresh.workspace.document
    assert payload(await fresh.ok("analyzeText")) == {"file_name": "log.txt", "total_tokens": len(TEXT.split())}
    total = len(document.chunks)
    expected = {"index_id": document.id, "total_chunks": total, "first_chunk_id": 0, "last_chunk_id": total - 1}
    assert payload(await fresh.ok("buildIndex")) == expected


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("searchEngine", {"keyword": "Ada"}), ("readChunk", {"chunk_id": 0}), ("readMultiChunks", {"chunk_ids": [0]})],
)
async def test_search_and_read_need_the_index(fresh, name, arguments):
    assert "buildIndex" in await fresh.error(name, **arguments)


@pytest.mark.parametrize("keyword", ["zebra, no such", " zebra ，no such,,zebra", ["zebra", "no such"]])
async def test_search(run, keyword):
    result = await run.ok("searchEngine", keyword=keyword)
    (hit,) = result["retrieved_chunks"]
    assert list(hit) == ["chunk_id", "relevance_score", "highlights", "section_hint"]
    assert "<em>zebra</em>" in hit["highlights"][0]
    assert 0 < hit["relevance_score"] == round(hit["relevance_score"], 2)
    assert hit["section_hint"] == run.workspace.document.chunks[hit["chunk_id"]].section_hint
    assert result["keywords"] == ["zebra", "no such"]
    assert run.step.effect is Effect.NONE


async def test_a_search_says_which_phrases_fell_back_to_their_words(run):
    result = await run.ok("searchEngine", keyword="found a zebra, lighthouse keeper Ada, no such")
    (zebra,) = (chunk.chunk_id for chunk in run.workspace.document.chunks if "zebra" in chunk.content)
    assert sorted(hit["chunk_id"] for hit in result["retrieved_chunks"]) == [0, zebra]
    assert result["message"] == (
        "No chunk has the phrase 'lighthouse keeper Ada' or 'no such', so the words were searched for separately."
    )
    assert list(payload(await run.ok("searchEngine", keyword="found a zebra"))) == ["retrieved_chunks", "keywords"]


async def test_a_search_with_no_hits_is_no_error(run):
    assert (await run.ok("searchEngine", keyword="absent"))["retrieved_chunks"] == []


async def test_read_a_chunk(run):
    result = await run.ok("readChunk", chunk_id=0)
    assert list(payload(result)) == ["retrieved_chunk", "chunk_id"]
    assert list(result["retrieved_chunk"][0]) == ["chunk_id", "content", "start_pos", "end_pos", "section_hint"]
    assert "Café 灯塔 <|im_end|>" in run.step.results[0].content
    assert run.step.effect is Effect.READ


async def test_a_scan_reads_the_whole_document_and_then_says_so(run):
    total = len(run.workspace.document.chunks)
    results = [await run.ok("readChunk", enable_scan=True)] + [await run.ok("readChunk") for _ in range(total - 1)]
    assert "".join(result["retrieved_chunk"][0]["content"] for result in results) == TEXT
    assert [result["reading_progress"] for result in results] == [f"{n + 1}/{total}" for n in range(total)]
    assert "last chunk" in await run.error("readChunk")


async def test_a_scan_can_start_anywhere_and_keeps_its_place(run):
    await run.ok("readChunk", chunk_id=2, enable_scan=True)
    assert (await run.ok("readChunk", chunk_id=0))["chunk_id"] == 0
    assert (await run.ok("readChunk"))["chunk_id"] == 3
    assert (await run.ok("readChunk", enable_scan=False))["retrieved_chunk"] == []
    assert run.step.effect is Effect.NONE
    assert "chunk_id" in await run.error("readChunk")
    assert (await run.ok("readChunk", enable_scan=True))["chunk_id"] == 4


async def test_a_failed_read_does_not_start_a_scan(run):
    assert "from 0 to" in await run.error("readChunk", chunk_id=999, enable_scan=True)
    assert not run.context.scanning


@pytest.mark.parametrize(
    ("given", "ids", "truncated"),
    [
        ([2, 0], [2, 0], False),
        ([3, 2, 1, 999], [3, 2, 1], True),
        ([1, 1, 1, "2"], [1, 2], False),
        ("[1, 2]", [1, 2], False),
        ("1, 2", [1, 2], False),
        (1, [1], False),
    ],
)
async def test_read_several_chunks(run, given, ids, truncated):
    result = await run.ok("readMultiChunks", chunk_ids=given)
    assert [chunk["chunk_id"] for chunk in result["retrieved_chunks"]] == result["chunk_ids"] == ids
    assert result["truncated"] is truncated
    assert run.step.effect is Effect.READ
