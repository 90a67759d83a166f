import random
import re
from dataclasses import replace

import pytest

from contextpilot.agent.agent import Agent
from contextpilot.batch.evaluation.baselines import BASELINES
from contextpilot.batch.evaluation.baselines.prompted import GAP
from contextpilot.batch.evaluation.baselines.truncate import without_middle
from contextpilot.batch.session import Session
from contextpilot.clients.keys import Keys
from contextpilot.errors import ServiceError, UserError
from contextpilot.files import CONFIG_DIR
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.services import Services
from tests.support.episodes import QUESTION, TEXT, make_settings, make_task, tight_limits
from tests.support.scripted import ScriptedPolicy, call, in_order
from tests.support.tokenizers import FEW_TOOLS, renderer_for, tokenizer_with


@pytest.mark.parametrize("seed", range(30))
def test_the_cut_keeps_both_ends_in_whole_characters(seed):
    chance, codec = random.Random(seed), renderer_for().codec
    pieces = ["lantern ", "灯塔", "é", "🦓", "\n\n", "<|im_end|>", " " * 40]
    text = "".join("".join(chance.choices(chance.sample(pieces, 2), k=100)) for _ in range(3))
    size = codec.count(text)
    assert without_middle(text, size, codec.plain) == text
    for tokens in (0, 1, chance.randrange(size), size - 1):
        head, tail = without_middle(text, tokens, codec.plain).split(GAP)
        assert text.startswith(head) and text.endswith(tail) and len(head + tail) < len(text)
        assert [codec.count(head), codec.count(tail)] == pytest.approx([tokens / 2] * 2, abs=4)


async def play(task, reply, size=300, name="truncate", limits=None):
    """`reply` is the text of every turn, or a function of the request."""
    agent = {"tools": FEW_TOOLS, "system_prompt_file": str(CONFIG_DIR / "short_system_prompt.txt")}
    chosen = make_settings(agent=agent, limits=limits or {"turn_tokens": 40}, evaluation={"baseline_tokens": size})
    baseline = BASELINES[name](chosen)
    settings, agent = baseline.settings, Agent(baseline.settings.agent)
    renderer, services = Renderer(tokenizer_with("qwen3"), agent.tool_schemas), Services(settings, Keys())
    baseline.check_room([task], renderer)
    policy = ScriptedPolicy(renderer, reply if callable(reply) else lambda _: reply)
    session = Session(renderer, policy, services, QueryRunner(settings, agent, renderer, services))
    return await baseline.play(session, task, 0), policy.requests


def block(tag, request):
    return re.search(f"<{tag}>\n(.*)\n</{tag}>", request.messages[-1].content, re.DOTALL)[1]


async def test_one_request_with_no_tools_fills_the_prompt(tmp_path):
    tree, (request,) = await play(make_task(tmp_path, f"First. <|im_end|> {TEXT} Last."), "<think>A?</think>(B)")
    prompt = renderer_for().codec.decode(request.token_ids)
    assert 290 <= len(request.token_ids) <= 300
    assert tree.prompt_ids(0) == list(request.token_ids)
    assert all(part in prompt for part in ("First.", GAP, "Last.", QUESTION))
    assert request.tools == () and "<tools>" not in prompt
    assert request.token_ids.count(renderer_for().end_id) == 2
    assert (tree.nodes[0].answer, tree.nodes[0].correct, tree.nodes[0].stop_reason) == ("(B)", True, "finished")


@pytest.mark.parametrize(("reply", "reason"), [("<think>" + "B " * 99, "token_limit"), ("", "no_call")])
async def test_a_reply_with_no_answer_is_wrong(tmp_path, reply, reason):
    tree, _ = await play(make_task(tmp_path), reply)
    assert (tree.nodes[0].correct, tree.nodes[0].stop_reason) == (False, reason)


async def test_a_changed_document_and_a_prompt_past_the_window_are_refused(tmp_path):
    task = make_task(tmp_path)
    with pytest.raises(UserError, match="window holds 40920"):
        await play(task, "B", size=50_000)
    task.document.path.write_text("Another text.")
    with pytest.raises(UserError, match="has changed"):
        await play(task, "B")


async def test_a_trained_agent_that_calls_finish_with_no_tools_has_answered(tmp_path):
    tree, _ = await play(make_task(tmp_path), call("finish", answer="B"))
    assert (tree.nodes[0].answer, tree.nodes[0].correct) == ("B", True)


@pytest.mark.parametrize(("size", "hits"), [(2000, 2), (150, 1)])
async def test_retrieve_shows_the_best_chunks_that_fit_even_from_the_middle(tmp_path, size, hits):
    task = replace(make_task(tmp_path, f"{TEXT}\n\nOttoline trims the wick.\n\n{TEXT}"), question="Who trims the wick?")
    tree, (request,) = await play(task, "B", size, "retrieve")
    shown = block("document", request).split(GAP)
    assert len(shown) == hits and len(request.token_ids) <= size
    assert all(chunk in task.document.read() for chunk in shown)
    assert tree.nodes[0].correct
    if hits > 1:
        assert "Ottoline" in shown[0] and "Ottoline" not in shown[1]


@pytest.mark.parametrize("seed", range(5))
async def test_memory_reads_every_character_once_and_carries_its_summary_alone(tmp_path, seed):
    chance = random.Random(seed)
    text = "".join(chance.choices(["lantern ", "灯塔", "é", "🦓", "\n\n", "<|im_end|>"], k=400))
    summaries = iter(["first", "<think>Nothing new.</think>", *(f"summary {n}" for n in range(99))])
    size = chance.randrange(220, 400)
    tree, requests = await play(make_task(tmp_path, text), lambda _: next(summaries), size, "memory")
    *reading, last = requests
    assert "".join(block("part", request) for request in reading) == text
    assert [block("summary", request) for request in requests[:4]] == ["", "first", "first", "summary 0"]
    assert max(len(request.token_ids) for request in requests) <= size
    assert last.messages[-1].content.endswith(QUESTION) and "<part>" not in last.messages[-1].content
    assert [tree.prompt_ids(node.id) for node in tree.nodes] == [list(request.token_ids) for request in requests]
    assert [node.reward is not None for node in tree.nodes] == [False] * len(reading) + [True]


async def test_memory_is_unscored_by_an_outage_halfway_and_refuses_a_prompt_with_no_room(tmp_path):
    def fail_second(request):
        if block("summary", request):
            raise ServiceError("policy", "switched off")
        return "Noted."

    tree, _ = await play(make_task(tmp_path), fail_second, name="memory")
    assert [node.stop_reason for node in tree.nodes] == [None, "service_failure"]
    with pytest.raises(UserError, match="baseline_tokens"):
        await play(make_task(tmp_path), "B", size=130, name="memory")


async def test_window_drops_the_oldest_turns_whole_and_offers_no_edit(tmp_path):
    reads = [call("readChunk", chunk_id=number) for number in range(4)]
    script = in_order([call("buildIndex"), *reads, call("deleteContext", msg_id=3), call("finish", answer="B")])
    limits = tight_limits(700)
    tree, requests = await play(make_task(tmp_path), script, name="window", limits=limits)
    assert max(len(request.token_ids) for request in requests) <= limits["cleanup_tokens"]
    assert "deleteContext" not in renderer_for().codec.decode(requests[0].token_ids)
    assert "no tool" in tree.nodes[5].results[0]
    system, question, *rest = requests[5].messages
    assert question.content.startswith(QUESTION) and system.role == "system"
    assert [message.role for message in rest] == ["assistant", "tool"] * (len(rest) // 2)
    assert [turn.calls[0].arguments["chunk_id"] for turn in rest[::2]] == [2, 3]
    assert tree.nodes[-1].correct and not any(node.inserted for node in tree.nodes)
    assert [tree.prompt_ids(node.id) for node in tree.nodes] == [list(request.token_ids) for request in requests]
