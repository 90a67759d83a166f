import json
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

from contextpilot.agent import Effect
from contextpilot.errors import ServiceError
from contextpilot.messages import Message, ToolCall
from tests.agent.driver import QUESTION, payload


def test_an_episode_starts_with_the_prompt_the_question_and_empty_blocks(fresh):
    system, user = fresh.agent.messages(fresh.context)
    assert system.role == "system" and "finish" in system.content
    blocks = "<external_memory>\n</external_memory>\n\n<external_note>\n</external_note>"
    assert user == Message("user", f"{QUESTION}\n\n{blocks}")


async def test_a_result_is_json_with_both_ids(fresh):
    await fresh.ok("plan", strategy="Search first.")
    assert fresh.shown(3) == Message("tool", '{"status": "success", "msg_id": 3, "msg_id(invoking_assistant)": 2}')
    assert fresh.context.history[2:] == (fresh.step.turn, *fresh.step.results)
    assert (fresh.step.effect, fresh.step.answer) == (Effect.NONE, None)


async def test_check_budget(fresh):
    assert payload(await fresh.ok("checkBudget")) == {
        "conv_rounds": 4,
        "available_rounds": 96,
        "available_tokens": 1234,
    }


@pytest.mark.parametrize(
    ("given", "answer"), [("the assistant manager",) * 2, (42, "42"), (2.5, "2.5"), (True, "true")]
)
async def test_finish_hands_over_the_answer(fresh, given, answer):
    await fresh.ok("finish", answer=given)
    assert (fresh.step.effect, fresh.step.answer) == (Effect.FINISH, answer)


async def test_further_calls_get_a_notice_and_do_not_run(run):
    calls = (ToolCall("analyzeText", {}), ToolCall("readChunk", {"chunk_id": 0}), ToolCall("finish", {"answer": "A"}))
    await run.act(Message("assistant", calls=calls))
    results = [json.loads(message.content) for message in run.step.results]
    assert [(r["msg_id"], r["msg_id(invoking_assistant)"], "notice" in r) for r in results] == [
        (5, 4, False),
        (6, 4, True),
        (7, 4, True),
    ]
    assert (run.step.effect, run.step.error, run.step.answer) == (Effect.NONE, False, None)
    assert run.agent.cleanup_order(run.context, len) == []


async def test_the_third_call_in_a_row_is_warned_even_if_it_fails(fresh):
    names = ["analyzeText", "analyzeText", "checkBudget", *["analyzeText"] * 4, "nope", "nope", "nope"]
    warned = ["repetition_warning" in await fresh.call(name) for name in names]
    assert warned == [False] * 5 + [True, True, False, False, True]


async def test_a_forced_deletion_neither_counts_in_a_streak_nor_breaks_it(run):
    await run.ok("readChunk", chunk_id=0)
    await run.ok("readChunk", chunk_id=1)
    for msg_id in (3, 5, 7):
        step = run.agent.force_delete(run.context, msg_id)
        run.context = step.context
        assert "repetition_warning" not in step.results[0].content
    assert "repetition_warning" in await run.ok("readChunk", chunk_id=2)


async def test_a_forced_deletion_looks_like_the_agents_own(run):
    forced = run.agent.force_delete(run.context, 3)
    await run.ok("deleteContext", msg_id=3)
    assert run.agent.messages(forced.context) == run.agent.messages(run.context)
    assert (forced.effect, forced.error, forced.answer) == (Effect.EDIT, False, None)


async def test_cleanup_takes_the_largest_first_and_the_newest_read_last(run):
    one = (await run.ok("readChunk", chunk_id=0))["msg_id"]
    two = (await run.ok("readMultiChunks", chunk_ids=[1, 2]))["msg_id"]
    newest = (await run.ok("readMultiChunks", chunk_ids=[1, 2, 3]))["msg_id"]
    search = (await run.ok("searchEngine", keyword="absent"))["msg_id"]
    await run.error("readChunk", chunk_id=999)
    await run.ok("note", key="k", summary="s", content="long " * 500)
    await run.ok("readNote", key="k")
    assert run.agent.cleanup_order(run.context, len) == [two, one, search, newest]
    await run.ok("summarizeContext", msg_id=two, summary="Salt.")
    assert run.agent.cleanup_order(run.context, len) == [one, search, two, newest]
    await run.ok("deleteContext", msg_id=newest)
    await run.ok("deleteContext", msg_id=search)
    assert run.agent.cleanup_order(run.context, len) == [one, two]


async def test_a_service_failure_is_not_the_agents_mistake(run):
    class Down:
        async def compress(self, text, percent):
            raise ServiceError("compressor", "down")

    run.workspace = replace(run.workspace, compressor=Down())
    with pytest.raises(ServiceError):
        await run.call("compressContext", msg_id=3)


async def test_a_turn_without_a_call_is_the_callers_bug(fresh):
    with pytest.raises(ValueError, match="at least one call"):
        await fresh.act(Message("assistant", "Hello."))


async def test_a_context_can_be_pickled(run):
    await run.ok("memorize", key="k", summary="s", content="c", entities="Ada")
    await run.ok("deleteContext", msg_id=3)
    assert pickle.loads(pickle.dumps(run.context)) == run.context


def test_the_agent_imports_nothing_heavy():
    code = "import sys, contextpilot.agent.agent; print({'torch', 'transformers', 'verl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
