import json

import pytest

from contextpilot.agent import Effect
from contextpilot.agent.tools.memory.dates import find_dates

KNOWS = {"source": "Ada", "target": "Bo", "relation": "knows"}
FULL = {
    "entities": "Ada",
    "episodes": "Lit in 1901",
    "relations": [KNOWS],
    "source": {"chunk_ids": [0], "msg_ids": [3]},
}


async def store(driver, key, **fields):
    await driver.ok("memorize", key=key, summary="s", content="c", **fields)


async def scores(driver, key, **arguments):
    result = await driver.ok("loadMemory", key=key, **arguments)
    return [(memory["key"], memory["score"]) for memory in result["related_memories"]]


@pytest.mark.parametrize("as_text", [False, True])
async def test_a_memory_is_read_back_whole(fresh, as_text):
    fields = {name: json.dumps(FULL[name]) for name in ("relations", "source") if as_text}
    await store(fresh, "k", **FULL | fields)
    assert fresh.step.effect is Effect.MEMORY
    assert (await fresh.ok("loadMemory", key="k"))["memory"] == {"key": "k", "summary": "s", "content": "c", **FULL}
    assert fresh.step.effect is Effect.NONE


async def test_append_adds_to_every_field_and_json_still_counts(fresh):
    await store(fresh, "k", **FULL)
    await store(fresh, "other", entities="Cy")
    await fresh.ok(
        "updateMemory",
        key="k",
        mode="append",
        new_content="d",
        new_entities=[{"name": "Cy"}],
        new_episodes="Dark in 1950",
        new_relations=KNOWS,
        new_source={"chunk_ids": [0, 2]},
    )
    assert fresh.step.effect is Effect.MEMORY
    assert (await fresh.ok("loadMemory", key="k"))["memory"] == {
        "key": "k",
        "summary": "s",
        "content": "c\nd",
        "entities": 'Ada\n[{"name": "Cy"}]',
        "episodes": "Lit in 1901\nDark in 1950",
        "relations": [KNOWS],
        "source": {"chunk_ids": [0, 2], "msg_ids": [3]},
    }
    assert await scores(fresh, "k") == [("other", 3)]


async def test_overwrite_replaces_only_the_given_fields(fresh):
    await store(fresh, "k", **FULL)
    await fresh.ok("updateMemory", key="k", mode="overwrite", new_entities="Cy", new_relations=[], new_source="")
    expected = {"key": "k", "summary": "s", "content": "c", **FULL, "entities": "Cy", "relations": []}
    assert (await fresh.ok("loadMemory", key="k"))["memory"] == expected


@pytest.mark.parametrize(
    ("first", "second", "score"),
    [
        ({"entities": "Ada, Bo"}, {"entities": "bo; ＡＤＡ."}, 6),
        ({"entities": "- Ada: a keeper, tall\n- Cy"}, {"entities": '["Ada", "tall"]'}, 3),
        ({"entities": "张三，李四"}, {"entities": "王五、李四"}, 3),
        ({"entities": [{"name": "Lady L", "aliases": ["Ada"]}]}, {"entities": {"Ada": "a keeper"}}, 3),
        ({"entities": {"people": ["Ada"]}}, {"entities": {"people": ["Bo"]}}, 0),
        ({"entities": "Ada", "relations": [KNOWS]}, {"entities": "Bo"}, 3),
        ({"entities": "Ada", "relations": [KNOWS]}, {"entities": "Bo", "relations": [KNOWS]}, 3),
        ({"relations": [{"source": "a", "target": "b"}]}, {}, 3),
        ({"relations": [KNOWS]}, {"entities": "Cy"}, 0),
        ({"episodes": "Left on 3 May 2021."}, {"episodes": [{"time": "2021-05-03"}]}, 2),
        ({"episodes": [{"when": "Last winter"}]}, {"episodes": '{"time": "last winter"}'}, 2),
        ({"episodes": "3 May 2021"}, {"episodes": "4 May 2021"}, 0),
        ({"entities": "Ada (keeper, poet)"}, {"entities": [{"name": "Bo", "facets": ["Poet"]}]}, 1),
        (
            {"entities": "Ada #sea", "episodes": "in 1901"},
            {"episodes": [{"entities": ["Ada"], "tags": "sea"}, "1901"]},
            6,
        ),
        ({"entities": ",", "episodes": "then"}, {"entities": ",", "episodes": "then"}, 0),
    ],
)
async def test_relatedness_is_the_same_from_both_sides(fresh, first, second, score):
    await store(fresh, "a", **first)
    await store(fresh, "b", **second)
    assert await scores(fresh, "a") == [("b", score)] * bool(score)
    assert await scores(fresh, "b") == [("a", score)] * bool(score)


async def test_the_five_best_come_first_and_ties_go_to_the_oldest(fresh):
    for number in range(6):
        await store(fresh, f"m{number}", entities="Ada")
    await store(fresh, "best", entities="Ada, Bo")
    await store(fresh, "k", entities="Ada, Bo")
    assert [key for key, _ in await scores(fresh, "k")] == ["best", "m0", "m1", "m2", "m3"]
    assert await scores(fresh, "k", max_related=1) == [("best", 6)]
    assert await scores(fresh, "k", max_related=0) == []


@pytest.mark.parametrize(
    "text",
    ["[" * 5000, "[" * 5000 + "]" * 5000, "[" * 500 + "]" * 500, '["\\ud800"]', "[NaN]", "[1e999]", f"[{'9' * 5000}]"],
    ids=["open", "very deep", "deep", "surrogate", "nan", "infinite", "huge"],
)
async def test_unusable_json_in_a_string_stays_text(fresh, text):
    for key in "ab":
        await store(fresh, key, entities=text, episodes=text)
    assert (await fresh.ok("loadMemory", key="a"))["memory"]["entities"] == text
    assert "relations" in await fresh.error("memorize", key="k", summary="s", content="c", relations=text)


@pytest.mark.parametrize(
    ("text", "dates"),
    [
        ("2021/5/3, May 3rd, 2021, 3rd of May 2021, 2021年5月3日, 2021-05-03T10:00", {"2021-05-03"}),
        ("Sept. 1999 and 1914-1918", {"1999-09", "1914", "1918"}),
        ("She may pay 120345 on day 12", set()),
    ],
)
def test_dates(text, dates):
    assert find_dates(text) == dates
