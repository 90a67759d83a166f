from dataclasses import replace

import pytest

from contextpilot.agent.agent import Agent
from contextpilot.settings import AgentSettings
from tests.agent.driver import Driver, payload


@pytest.mark.parametrize("gating", [False, True])
async def test_results_keep_the_ids_and_the_text(gating):
    tools = ("buildIndex", "searchEngine", "readChunk", "finish")
    run = Driver(Agent(AgentSettings(style="brief", gating=gating, tools=tools)))
    chunks = run.workspace.document.chunks
    assert payload(await run.ok("buildIndex")) == {"last_chunk_id": len(chunks) - 1}

    found = payload(await run.ok("searchEngine", keyword="Ada"))
    assert list(found) == ["retrieved_chunks"]
    assert [list(hit) for hit in found["retrieved_chunks"]] == [["chunk_id", "highlights", "section_hint"]]

    first = {"chunk_id": 0, "content": chunks[0].content, "section_hint": "Chapter 1"}
    assert payload(await run.ok("readChunk", chunk_id=0)) == {"retrieved_chunk": [first], "chunk_id": 0}


async def test_an_empty_heading_goes_and_an_empty_list_of_hits_stays():
    run = Driver(Agent(AgentSettings(style="brief")))
    document = run.workspace.document
    chunks = tuple(replace(chunk, section_hint="") for chunk in document.chunks)
    run.workspace = replace(run.workspace, document=replace(document, chunks=chunks))
    await run.ok("buildIndex")

    assert payload(await run.ok("searchEngine", keyword="unicorn")) == {"retrieved_chunks": []}
    read = await run.ok("readMultiChunks", chunk_ids=[1])
    assert read["retrieved_chunks"] == [{"chunk_id": 1, "content": chunks[1].content}]
