import random

import pytest

from contextpilot.agent.agent import Agent
from contextpilot.agent.tools import BUILT_IN
from contextpilot.settings import AgentSettings
from tests.agent.driver import Driver

READS = {"readChunk", "readMultiChunks"}
EDITS = {"deleteContext", "truncateContext", "summarizeContext", "compressContext"}
LAST_CHOICE = {"searchEngine", *READS, "finish"}
OWN = {"countWord": "count_word", "readLast": "read_last", "refuse": "refuse"}
STORED = {"key": "k", "summary": "s", "content": "c"}
CHANGE = {"key": "k", "mode": "append", "new_content": "more"}
GOOD = {
    "plan": {"strategy": "Look."},
    "searchEngine": {"keyword": "zebra"},
    "readChunk": {"chunk_id": 0},
    "readMultiChunks": {"chunk_ids": [0, 1]},
    "note": STORED,
    "memorize": STORED,
    "updateNote": CHANGE,
    "updateMemory": CHANGE,
    "readNote": {"key": "k"},
    "loadMemory": {"key": "k"},
    "deleteContext": {"msg_id": 3},
    "truncateContext": {"msg_id": 3, "start_sentence": '"', "stop_sentence": '"'},
    "summarizeContext": {"msg_id": 3, "summary": "s"},
    "compressContext": {"msg_id": 3},
    "countWord": {"title": "Ship"},
    "finish": {"answer": "Ada"},
}
OTHER = {
    "searchEngine": {"keyword": "absent"},
    "readChunk": {"enable_scan": False},
    "updateNote": {"key": "k", "mode": "delete"},
    "updateMemory": {"key": "k", "mode": "delete"},
}


def gated(tools=None, own=()):
    extra = [f"tests.agent.custom_tools:{OWN[name]}" for name in own]
    return Driver(Agent(AgentSettings(gating=True, tools=tools, extra_tools=extra)))


def offer(run):
    return set(run.agent.offer(run.context))


async def take(run, *names):
    for name in names:
        await run.ok(name, **GOOD.get(name, {}))
    return run


OPENING = ("analyzeText", "plan", "buildIndex")
TO_CLEANUP = (*OPENING, "searchEngine", "plan", "readChunk", "note")


async def test_the_order_is_the_methods():
    run = gated()
    for expected, name, arguments in [
        ({"analyzeText"}, "analyzeText", {}),
        ({"plan"}, "plan", GOOD["plan"]),
        ({"buildIndex"}, "buildIndex", {}),
        ({"searchEngine"}, "searchEngine", GOOD["searchEngine"]),
        ({"plan"}, "plan", GOOD["plan"]),
        (READS, "readChunk", GOOD["readChunk"]),
        ({"note", "memorize"}, "note", STORED),
        (EDITS, "deleteContext", {"msg_id": 9}),
        (EDITS, "compressContext", {"msg_id": 13}),
        (EDITS, "deleteContext", {"msg_id": 14}),
        ({"readNote"}, "readNote", {"key": "k"}),
        (LAST_CHOICE, "readMultiChunks", GOOD["readMultiChunks"]),
        ({"note", "updateNote", "memorize"}, "memorize", STORED),
        (EDITS, "deleteContext", {"msg_id": 25}),
        (EDITS, "deleteContext", {"msg_id": 26}),
        ({"readNote", "loadMemory"}, "loadMemory", {"key": "k"}),
        (LAST_CHOICE, "searchEngine", GOOD["searchEngine"]),
        ({"plan"}, "plan", GOOD["plan"]),
    ]:
        assert offer(run) == expected
        assert {schema["function"]["name"] for schema in run.agent.gated_schemas(run.context)} == expected
        await run.ok(name, **arguments)


async def test_without_gating_every_tool_is_on_offer(fresh):
    assert len(offer(fresh)) == len(BUILT_IN)
    assert fresh.agent.gated_schemas(fresh.context) is None


async def test_a_call_that_is_not_on_offer_is_told_what_is_and_moves_nothing():
    run = await take(gated(), *OPENING, "searchEngine", "plan")
    for name in ("finish", "fly"):
        assert (await run.error(name, answer="Ada")).endswith("Choose from: readChunk, readMultiChunks.")
    await run.error("readChunk", chunk_id=999)
    await run.ok("readChunk", enable_scan=False)
    assert offer(run) == READS


async def test_six_empty_searches_in_a_row_skip_to_the_last_choice():
    run = await take(gated(), *OPENING)
    for _ in range(6):
        assert offer(run) == {"searchEngine"}
        await run.ok("searchEngine", keyword="absent")
    assert offer(run) == LAST_CHOICE
    await run.ok("searchEngine", keyword="absent")
    assert offer(run) == LAST_CHOICE


async def test_a_hit_starts_the_count_of_empty_searches_again():
    run = await take(gated(["buildIndex", "searchEngine", "finish"]), "buildIndex")
    for keyword in ["absent"] * 5 + ["zebra"] + ["absent"] * 5:
        await run.ok("searchEngine", keyword=keyword)
    assert offer(run) == {"searchEngine"}


async def test_forced_cleanups_count_as_cleaning_up():
    run = await take(gated(), *TO_CLEANUP)
    for msg_id in run.agent.cleanup_order(run.context, len):
        run.context = run.agent.force_delete(run.context, msg_id).context
    assert offer(run) == EDITS
    await run.ok("deleteContext", msg_id=14)
    assert offer(run) == {"readNote"}


async def test_own_tools_are_always_on_offer_and_can_take_the_step_of_their_effect():
    run = await take(gated(own=OWN), "countWord", "readLast")
    assert offer(run) == {"analyzeText", *OWN}
    await take(run, *OPENING, "searchEngine", "plan", "readLast")
    await run.error("refuse")
    assert offer(run) == {"note", "memorize", *OWN}


@pytest.mark.parametrize("seed", range(150))
async def test_finish_is_always_reachable_whichever_tool_on_offer_is_taken(seed):
    chance = random.Random(seed)
    own = [name for name in OWN if chance.random() < 0.3]
    share = chance.choice([0.2, 0.6, 1])
    chosen = [tool for tool in BUILT_IN if chance.random() < share]
    names = sorted({"finish", *own, *(name for tool in chosen for name in (tool.name, *tool.needs))})
    run = gated(names, own)

    for _ in range(chance.randrange(60)):
        name = chance.choice(sorted(offer(run)) if chance.random() < 0.85 else names)
        await run.call(name, **chance.choice([GOOD, GOOD, OTHER]).get(name, {}))
        if chance.random() < 0.2 and (results := run.agent.cleanup_order(run.context, len)):
            run.context = run.agent.force_delete(run.context, results[0]).context

    for _ in range(12):  # Every stage once, and three edits.
        if "finish" in offer(run):
            break
        await take(run, chance.choice(sorted(offer(run) - set(own))))
    await take(run, "finish")
    assert run.step.answer == "Ada"
