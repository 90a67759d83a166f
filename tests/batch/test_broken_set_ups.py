"""A set-up that cannot work is told from a weak model, by each command."""

import json
from pathlib import Path

import pytest

from contextpilot.rollout.diagnosis import diagnose, symptoms_of
from tests.batch.rig import QUICK
from tests.support.episodes import make_task, play
from tests.support.openai_server import completion, tool_call
from tests.support.scripted import call

# A reply for every turn, a part of the example turn, and a part of the likely cause.
SET_UPS = {
    "trained with another agent": (tool_call("note", key="k"), "note(", "the `agent` setting"),
    "cut off while thinking": (completion(None, "length", reasoning_content="Let me see"), "Let me see", "thinking"),
    "ignores tools": (completion("I cannot see a document."), "I cannot see", "The server ignores the tools"),
}


@pytest.mark.parametrize("command", ["filter", "eval", "ask"])
@pytest.mark.parametrize("set_up", SET_UPS)
def test_the_run_shows_a_turn_and_the_likely_cause(rig, command, set_up):
    reply, example, cause = SET_UPS[set_up]
    rig.server.respond = lambda request: "OK" if request.is_probe else reply
    settings = (*QUICK, "contextpilot.limits.turns=2")
    if command == "ask":
        Path("log.txt").write_text("The lantern is red.")
        outcome = rig.run("ask", "log.txt", "Which colour?", "--json", *settings, code=3)
        assert example in outcome.err and cause in json.loads(outcome.out)["error"]
        return
    outcome = rig.run(command, *settings, N_TRIALS=4, N_CONCURRENT=1)
    early, late = (outcome.out + outcome.err).split("The set-up may be broken: ")[1:]
    assert early.startswith("9 of 16") and late.startswith("20 of 20")
    assert all(example in text and cause in text for text in (early, late))


def test_a_model_that_is_only_wrong_gets_no_warning(rig):
    rig.script.intercept = lambda task_id, _: "No idea." if task_id in ("never", "once") else None
    outcome = rig.filter()
    assert "set-up" not in outcome.out + outcome.err


def test_one_bad_trial_of_a_rerun_gets_no_warning(rig):
    rig.script.fail(("once", 3))
    rig.filter(code=3)
    rig.script.intercept = lambda *_: "No idea."
    outcome = rig.filter()
    assert outcome.played == [("once", 3)] and "set-up" not in outcome.out


def test_a_baseline_with_no_answers_is_not_blamed_on_tools(rig):
    rig.server.respond = lambda request: tool_call("finish", answer="B") if "tools" in request.body else ""
    out = rig.run("eval", "--baseline", *QUICK, "contextpilot.agent.gating=false").out
    assert "5 of 5 episodes ended with no answer" in out and "tool call" not in out


@pytest.mark.parametrize("gating", [True, False])
def test_gating_is_suspected_only_when_it_is_on(rig, gating):
    rig.server.respond = lambda _: tool_call("buildIndex")
    out = rig.run("eval", *QUICK, "contextpilot.limits.turns=2", f"contextpilot.agent.gating={gating}").out
    assert ("gating=false" in out) == gating


@pytest.mark.parametrize(
    ("turns", "limits", "cause"),
    [
        (["<think>\n" + "Hmm. " * 99], {"turn_tokens": 20}, "cut off while thinking"),
        (["Hmm. " * 99], {"turn_tokens": 20}, "cut off by its limit, contextpilot.limits.turn_tokens=20"),
        (["lantern the keeps"], {}, "does not know this prompt"),
        ([call("buildIndex")], {"turns": 1}, "before it read anything"),
        ([call("readChunk", chunk_id=0)], {"turns": 1}, "before it read anything"),
        ([call("buildIndex"), call("readChunk", chunk_id=0)], {"turns": 2}, None),
        ([call("finish", answer="A")], {}, None),
    ],
)
async def test_the_cause_of_sampled_tokens(tmp_path, turns, limits, cause):
    tree, _ = await play(make_task(tmp_path), *turns, limits=limits)
    symptoms, turn_tokens = symptoms_of(tree), limits.get("turn_tokens", 2048)
    assert diagnose([*symptoms, None], turn_tokens=turn_tokens) is None
    message = diagnose(symptoms, turn_tokens=turn_tokens)
    assert cause in message if cause else message is None
