import asyncio
import json
import os
import runpy
import sys

import hydra
import pytest

import contextpilot
from contextpilot.agent import Outcome, tool
from tests.support.asking import FACT, QUESTION, QUICK_RETRIES, policy_server, reader
from tests.support.commands import ROOT
from tests.support.openai_server import SERVER_ERROR, in_turn, tool_call


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with policy_server() as server:
        yield server


def offered(request):
    return [each["function"]["name"] for each in request.body["tools"]]


def constant(name, value):
    @tool(name, "Tell a number.")
    async def run(context, args, workspace):
        return Outcome(context, {"value": value})

    return run


def test_a_path_and_its_text_give_the_same_steps_as_they_happen(server, tmp_path):
    (path := tmp_path / "log.md").write_text(FACT)
    seen = []
    result = contextpilot.ask(QUESTION, path=path, on_step=lambda step: seen.append((step, len(server.requests))))
    assert (result.answer, result.stop_reason) == ("Ottoline", "finished")
    assert seen == [(step, step.number) for step in result.steps]
    read = result.steps[1]
    assert (read.tool, read.arguments, read.result["retrieved_chunk"][0]["content"]) == (
        "readChunk",
        {"chunk_id": 0},
        FACT,
    )
    assert contextpilot.ask(QUESTION, text=f"\ufeff{FACT}") == result
    assert os.listdir(tmp_path) == ["log.md"]


def test_overrides_come_before_the_environment_and_that_before_the_env_file(server, tmp_path):
    (tmp_path / ".env").write_text("ROLLOUT_TEMPERATURE=0.1\nROLLOUT_TOP_P=0.2\nMAX_ASSISTANT_TURNS=9\n")
    del os.environ["ENV_FILE"]
    os.environ.update(ROLLOUT_TOP_P="0.3", MAX_ASSISTANT_TURNS="8")
    result = contextpilot.ask(QUESTION, text=FACT, overrides=["contextpilot.limits.turns=1"])
    assert (result.answer, result.stop_reason, len(result.steps)) == (None, "turn_limit", 1)
    assert [server.requests[0].body[name] for name in ("temperature", "top_p")] == [0.1, 0.3]


async def test_questions_at_once_keep_their_own_documents_and_tools(server):
    def respond(request):
        return (
            tool_call("finish", answer=str(json.loads(request.prompt)["value"])) if request.turn else tool_call("tell")
        )

    server.respond = respond
    overrides = ["contextpilot.agent.tools=[finish]"]
    asked = [
        contextpilot.ask_async(QUESTION, text=FACT, overrides=overrides, tools=[constant("tell", n)]) for n in (1, 2)
    ]
    assert [result.answer for result in await asyncio.gather(*asked)] == ["1", "2"]
    assert offered(server.requests[0]) == ["finish", "tell"]
    with pytest.raises(contextpilot.UserError, match="ask_async"):
        contextpilot.ask(QUESTION, text=FACT)


def test_a_forced_cleanup_is_a_step_too(server):
    overrides = ["contextpilot.limits.cleanup_tokens=1"]
    steps = contextpilot.ask(QUESTION, text=f"{FACT} {'More words. ' * 40}", overrides=overrides).steps
    assert [(step.tool, step.forced) for step in steps[1:3]] == [("readChunk", False), ("deleteContext", True)]


def test_an_outage_and_the_callers_own_exception_are_raised(server):
    def stop(_):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        contextpilot.ask(QUESTION, text=FACT, on_step=stop)
    server.respond = in_turn(reader, SERVER_ERROR)
    with pytest.raises(contextpilot.ServiceError, match="The policy"):
        contextpilot.ask(QUESTION, text=FACT, overrides=QUICK_RETRIES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either as path=FILE or as text=STRING"),
        ({"path": "log.txt", "text": FACT}, "either as path=FILE or as text=STRING"),
        ({"text": ""}, "The text is empty"),
        ({"text": FACT.encode()}, "must be a string, not bytes"),
        ({"text": FACT, "overrides": "agent=small"}, "overrides must be a list"),
        ({"text": FACT, "tools": [print]}, "tools must be a list of functions"),
        ({"text": FACT, "tools": [constant("finish", 1)]}, "is named finish, as another tool already is"),
        ({"text": FACT, "on_step": asyncio.sleep}, "on_step must be a plain function"),
    ],
)
def test_bad_arguments_are_named_before_any_request(server, arguments, message):
    with pytest.raises(contextpilot.UserError, match=message):
        contextpilot.ask(QUESTION, **arguments)
    assert not server.requests


def test_it_works_inside_a_hydra_application(server, tmp_path):
    (tmp_path / "theirs.yaml").write_text("value: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert contextpilot.ask(QUESTION, text=FACT).answer == "Ottoline"
        assert hydra.compose("theirs").value == 1


def test_the_example_adds_its_tool(server, tmp_path, monkeypatch, capsys):
    def finish(request):
        return tool_call("finish", answer=str(json.loads(request.prompt)["count"]))

    server.respond = in_turn(tool_call("countWord", word="two words"), tool_call("countWord", word="harbour"), finish)
    (tmp_path / "log.txt").write_text("The harbour, the Harbour and two harbours.")
    monkeypatch.setattr(sys, "argv", ["count_tool.py", "log.txt", "How often does harbour occur?"])
    runpy.run_path(str(ROOT / "examples" / "count_tool.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1] == "finished: '2'"
    assert "countWord" in offered(server.requests[0]) and "Give one word." in server.requests[1].prompt
