import hashlib
import json

import pytest
import yaml

from contextpilot.agent.agent import Agent
from contextpilot.errors import UserError
from contextpilot.messages import Message, ToolCall
from contextpilot.settings import AgentSettings
from tests.agent.driver import DEFAULT_AGENT, Driver, payload

FINISH = {
    "type": "function",
    "function": {
        "name": "finish",
        "description": "Stop 🏁",
        "parameters": {"required": ["answer"], "type": "object", "properties": {"answer": {"type": "string"}}},
    },
}
VERL_TOOL = {"class_name": "some.Tool", "config": {"type": "native"}, "tool_schema": FINISH}


@pytest.fixture
def load(tmp_path):
    def load(setting, text, name="file.yaml", **settings):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return Agent(AgentSettings(**{setting: str(tmp_path / name)}, **settings))

    return load


def described(*functions):
    return json.dumps([{"type": "function", "function": function} for function in functions])


@pytest.mark.parametrize(("layout", "prompt"), [("first", "3a5ceb9de49bc926"), ("last", "1f6af408e4c6e88a")])
def test_the_shipped_wording_is_the_one_that_stored_runs_hashed(layout, prompt):
    agent = Agent(AgentSettings(memory_layout=layout))
    wording = agent.start("").history[0].content, agent.tool_schemas
    digests = [hashlib.sha256(json.dumps(part).encode()).hexdigest()[:16] for part in wording]
    assert digests == [prompt, "9d2a1eeae3939681"]


def test_a_system_prompt_from_a_file(load):
    assert Driver(load("system_prompt_file", "Be {brief}.\n")).shown(0) == Message("system", "Be {brief}.")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tools.json", json.dumps([FINISH], indent="\t")),
        ("tools.json", json.dumps({"tools": [FINISH]})),
        ("tools.yaml", yaml.safe_dump({"tools": [VERL_TOOL]}, sort_keys=False)),
    ],
)
def test_described_tools_come_first_and_exactly_as_written(load, name, text):
    agent = load("tool_descriptions_file", text, name)
    assert json.dumps(agent.tool_schemas[0]) == json.dumps(FINISH)
    assert agent.tool_schemas[1:] == DEFAULT_AGENT.tool_schemas[:-1]
    assert agent.tool_names == ("finish", *DEFAULT_AGENT.tool_names[:-1])


def test_a_description_alone_keeps_our_parameters_and_offers_no_tool(load):
    text = described({"name": "plan"}, {"name": "finish", "description": "Stop."})
    (schema,) = load("tool_descriptions_file", text, tools=("finish",)).tool_schemas
    assert schema["function"] == DEFAULT_AGENT.tool_schemas[-1]["function"] | {"description": "Stop."}


async def test_stubs_from_a_file(load):
    run = Driver(load("stubs_file", "{deleted: Gone., summarized: '{text} {sic}', arguments: n/a, field: stub}"))
    await run.ok("analyzeText")
    await run.ok("deleteContext", msg_id=2)
    await run.ok("summarizeContext", msg_id=3, summary="Long.")
    assert run.shown(2) == Message("assistant", "Gone.", calls=(ToolCall("analyzeText", {"stub": "n/a"}),))
    assert payload(json.loads(run.shown(3).content)) == {"stub": "Long. {sic}"}


@pytest.mark.parametrize("setting", ["system_prompt_file", "tool_descriptions_file", "stubs_file"])
def test_a_missing_file(tmp_path, setting):
    with pytest.raises(UserError, match=r"Cannot read .*absent"):
        Agent(AgentSettings(**{setting: str(tmp_path / "absent")}))


@pytest.mark.parametrize(
    ("setting", "text", "cause"),
    [
        ("system_prompt_file", " \n", "is empty"),
        ("stubs_file", "a: [", "Cannot parse"),
        ("stubs_file", "", "expected keys with values"),
        ("stubs_file", "removed: x", "removed.*It may set deleted"),
        ("stubs_file", "deleted: 3", "deleted.*string"),
        ("stubs_file", "truncated: cut", "truncated: must contain {text}"),
        ("stubs_file", "field: msg_id", "name of an id"),
        ("tool_descriptions_file", "finish: Stop.", "list of tools"),
        ("tool_descriptions_file", "[finish]", "tool 1: expected keys"),
        ("tool_descriptions_file", "tools: [{class_name: a.B}]", "tool 1: function"),
        ("tool_descriptions_file", "[{function: {name: finish, since: 2020-01-01}}]", "since"),
        ("tool_descriptions_file", described({"name": "finsh"}), "Did you mean 'finish'"),
        ("tool_descriptions_file", described({"name": "plan"}, {"name": "plan"}), "plan twice"),
        ("tool_descriptions_file", described({"name": "plan", "parameters": {}}), "leave out .*strategy"),
        (
            "tool_descriptions_file",
            described({"name": "plan", "parameters": {"properties": {"goal": {}}}}),
            "'goal', but it takes strategy",
        ),
    ],
)
def test_a_bad_file_is_named_with_its_fault(load, setting, text, cause):
    with pytest.raises(UserError, match=cause) as raised:
        load(setting, text)
    assert "file.yaml" in str(raised.value)
