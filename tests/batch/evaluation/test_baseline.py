import random
from types import SimpleNamespace

import pytest

from contextpilot.batch.evaluation.baseline import GAP, Baseline, without_middle
from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.errors import UserError
from contextpilot.grading.grader import Grader
from tests.support.episodes import QUESTION, TEXT, make_settings, make_task
from tests.support.scripted import ScriptedPolicy
from tests.support.tokenizers import renderer_for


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


async def play(task, reply, size=300):
    settings = make_settings(limits={"turn_tokens": 16}, evaluation={"baseline_tokens": size})
    policy = ScriptedPolicy(renderer_for(), lambda _: reply)
    services = SimpleNamespace(grader=Grader(settings, Keys(), Usage()))
    session = SimpleNamespace(settings=settings, renderer=renderer_for(), policy=policy, services=services)
    return await Baseline.of(settings).play(session, task, 0), policy.requests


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
    with pytest.raises(UserError, match="window holds 40944"):
        await play(task, "B", size=50_000)
    task.document.path.write_text("Another text.")
    with pytest.raises(UserError, match="has changed"):
        await play(task, "B")
