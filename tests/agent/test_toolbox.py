import json

import pytest

from contextpilot.agent import Effect
from contextpilot.agent.agent import Agent
from contextpilot.errors import UserError
from contextpilot.settings import AgentSettings
from tests.agent import custom_tools
from tests.agent.driver import DEFAULT_AGENT, Driver

OWN = "tests.agent.custom_tools"
ARGUMENTS = {
    "plan": "strategy",
    "analyzeText": "",
    "checkBudget": "",
    "buildIndex": "",
    "searchEngine": "keyword",
    "readChunk": "chunk_id enable_scan",
    "readMultiChunks": "chunk_ids",
    "note": "key summary content",
    "readNote": "key",
    "updateNote": "key mode new_content new_summary",
    "memorize": "key summary content entities episodes relations source",
    "loadMemory": "key max_related",
    "updateMemory": "key mode new_content new_summary new_entities new_episodes new_relations new_source",
    "deleteContext": "msg_id",
    "truncateContext": "msg_id start_sentence stop_sentence",
    "summarizeContext": "msg_id summary",
    "compressContext": "msg_id compression_rate",
    "finish": "answer",
}


def with_own(*attributes):
    return Driver(Agent(AgentSettings(extra_tools=[f"{OWN}:{attribute}" for attribute in attributes])))


def test_the_built_in_tools_and_their_arguments():
    functions = [schema["function"] for schema in DEFAULT_AGENT.tool_schemas]
    assert DEFAULT_AGENT.tool_names == tuple(function["name"] for function in functions)
    assert {function["name"]: " ".join(function["parameters"]["properties"]) for function in functions} == ARGUMENTS


def test_schemas_are_compact():
    text = json.dumps(DEFAULT_AGENT.tool_schemas)
    assert [word for word in ("title", "$defs", "$ref", "anyOf", "null", "additionalProperties") if word in text] == []
    assert len(text) < 7000


async def test_only_the_chosen_tools_are_on_offer_but_cleanup_still_works():
    run = Driver(Agent(AgentSettings(tools=("finish", "analyzeText"))))
    assert run.agent.tool_names == ("finish", "analyzeText")
    assert (await run.error("deleteContext", msg_id=2)).endswith("Choose from: finish, analyzeText.")
    run.context = run.agent.force_delete(run.context, 3).context
    assert run.shown_text(3) == "[deleted]"


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        (("finish", "serchEngine"), "Did you mean 'searchEngine'"),
        ((), "must include finish"),
        (("plan",), "must include finish"),
        (("finish", "finish"), "twice"),
        *(
            (("finish", name), f"{name} without buildIndex")
            for name in ("searchEngine", "readChunk", "readMultiChunks")
        ),
    ],
)
def test_a_bad_choice_of_tools(tools, cause):
    with pytest.raises(UserError, match=cause):
        Agent(AgentSettings(tools=tools))


async def test_an_own_tool_has_a_schema_state_and_errors():
    run = with_own("count_word")
    assert run.agent.tool_schemas[-1]["function"] == {
        "name": "countWord",
        "description": "Count a word in the document.",
        "parameters": {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]},
    }
    assert (await run.ok("countWord", title="Ship"))["count"] == 16
    assert await run.error("countWord", title="two words") == "Give one word."
    assert (await run.ok("countWord", title="Ada"))["calls"] == 2


def test_a_given_tool_joins_the_chosen_ones_once_and_passes_the_same_checks():
    for chosen in (("finish",), ("finish", "countWord")):
        assert Agent(AgentSettings(tools=chosen), [custom_tools.count_word]).tool_names == ("finish", "countWord")
    for tool, cause in ((custom_tools.blocking, "async def"), (custom_tools.clash, "named finish")):
        with pytest.raises(UserError, match=cause):
            Agent(AgentSettings(), [tool])


async def test_an_own_read_is_cleaned_up_like_any_other():
    run = with_own("read_last")
    await run.ok("readLast")
    assert run.step.effect is Effect.READ
    assert run.agent.cleanup_order(run.context, len) == [3]


async def test_a_returned_error_changes_nothing():
    run = with_own("refuse")
    assert await run.error("refuse") == "No."
    assert not run.context.extras


@pytest.mark.parametrize(("name", "bug"), [("crash", ZeroDivisionError), ("mute", ValueError)])
async def test_a_bug_in_a_tool_propagates(name, bug):
    with pytest.raises(bug):
        await with_own(name).call(name)


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (OWN, "module:attribute"),
        (".relative:tool", "module:attribute"),
        ("no_such_module:tool", "No module named"),
        (f"{OWN}:absent", "no attribute absent"),
        (f"{OWN}:Nested", "not a Tool"),
        (f"{OWN}:blocking", "async def"),
        (f"{OWN}:clash", "named finish"),
        (f"{OWN}:spaced", "letters, digits"),
        (f"{OWN}:untyped", "must subclass"),
        (f"{OWN}:recursive", "contains itself"),
    ],
)
def test_a_bad_own_tool(reference, cause):
    with pytest.raises(UserError, match=cause):
        Agent(AgentSettings(extra_tools=(reference,)))
