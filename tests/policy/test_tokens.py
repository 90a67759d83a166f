import math

import pytest

from contextpilot.errors import ServiceError
from tests.support.openai_server import OpenAIServer, Reply, error, in_turn, sampled
from tests.support.serving import opened, request_for, settings_for
from tests.support.tokenizers import STYLES, renderer_for


async def ask(reply, renderer, options=None, **request):
    with OpenAIServer(in_turn(reply)) as server:
        async with opened(settings_for(server, api="tokens", options=options or {}), renderer) as policy:
            return await policy.complete(request_for(renderer, **request)), server.requests[0].body


async def test_ids_go_in_and_come_out_as_they_are():
    renderer = renderer_for()
    spelt_out = [*(renderer.codec.encode(letter)[0] for letter in "lantern"), renderer.end_id]
    turn, body = await ask(sampled(spelt_out), renderer)
    assert body["prompt"] == list(request_for(renderer).token_ids)
    assert (body["stop_token_ids"], body["top_k"], body["logprobs"]) == (list(renderer.stop_ids), 20, 10)
    assert (turn.token_ids, turn.logprobs, turn.parsed) == (spelt_out, [-0.5] * 8, None)
    assert turn.entropy == pytest.approx(8 * 2 * 0.5 * math.exp(-0.5) / math.log(len(renderer.tokenizer)))


@pytest.mark.parametrize("style", STYLES)
async def test_a_required_call_is_opened_for_the_model(style):
    renderer = renderer_for(style)
    rest = renderer.codec.encode('\n{"name": "buildIndex", "arguments": {}}\n</tool_call><|im_end|>')
    turn, body = await ask(sampled(rest), renderer, require_call=True)
    prompt = request_for(renderer).token_ids
    assert [*body["prompt"], *rest] == [*prompt, *turn.token_ids]
    assert len(body["prompt"]) + body["max_tokens"] == len(prompt) + 64
    assert len(turn.logprobs) == len(turn.token_ids)
    assert [call.name for call in renderer.parse(turn.token_ids).message.calls] == ["buildIndex"]


@pytest.mark.parametrize("request_fields", [{"tools": ()}, {"max_tokens": 1}])
async def test_no_call_is_opened_without_tools_or_room(request_fields):
    turn, _ = await ask(sampled([5]), renderer_for(), require_call=True, **request_fields)
    assert turn.token_ids == [5]


async def test_log_probs_can_be_left_out():
    turn, body = await ask(Reply({"choices": [{"token_ids": [5]}]}), renderer_for(), {"logprobs": None})
    assert (turn.token_ids, turn.logprobs, "logprobs" in body) == ([5], (), False)


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (sampled([5], "abort"), "broke off"),
        (sampled([]), "no tokens"),
        (sampled([-1]), "token_ids"),
        (Reply({"choices": [{"token_ids": [5]}]}), "one log-prob for each token"),
        (error(400, "This model's maximum context length is 8 tokens.", param="max_tokens"), "context length"),
    ],
)
async def test_a_failure_is_an_error_and_never_a_turn(reply, problem):
    with pytest.raises(ServiceError, match=problem):
        await ask(reply, renderer_for())
