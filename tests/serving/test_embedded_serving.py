from pathlib import Path

import pytest

from contextpilot.clients.keys import Keys
from contextpilot.errors import UserError
from contextpilot.serving.checks import policy_problems
from contextpilot.serving.tokenizer import policy_renderer
from contextpilot.settings import Settings
from tests.support.models import plain_logprobs, random_model
from tests.support.serving import opened, paper_model, request_for
from tests.support.tokenizers import agent_with, tokenizer_with


async def test_the_engine_rounds_as_its_precision_setting_says(tmp_path):
    tokenizer = tokenizer_with("qwen3")
    model = random_model(len(tokenizer))
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    gaps = {}
    for precision in ("fp32", "bf16"):
        serve = {"model": str(tmp_path), "engine": "embedded", "precision": precision}
        settings = Settings(serve=serve, sampling={"temperature": 1, "top_p": 1, "top_k": -1})
        renderer = policy_renderer(settings, agent_with(("finish",)).tool_schemas)
        request = request_for(renderer, max_tokens=10)
        async with opened(settings, renderer) as policy:
            turn = await policy.complete(request)
        whole = [*request.token_ids, *turn.token_ids]
        expected = plain_logprobs(model, whole, range(len(request.token_ids), len(whole)))
        gaps[precision] = max(abs(ours - exact) for ours, exact in zip(turn.logprobs, expected, strict=True))
    assert gaps["fp32"] < 1e-4 < gaps["bf16"] < 0.5


async def test_a_model_folder_is_served_with_the_default_topology(tmp_path):
    tokenizer = tokenizer_with("qwen3")
    model = random_model(len(tokenizer))
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    sampling = {"temperature": 1, "top_p": 1, "top_k": -1}
    settings = Settings(serve={"model": str(tmp_path), "engine": "embedded"}, sampling=sampling)
    renderer = policy_renderer(settings, agent_with(("finish",)).tool_schemas)
    assert await policy_problems(settings, Keys(), renderer) == []

    request = request_for(renderer, max_tokens=10, require_call=True)
    async with opened(settings, renderer) as policy:
        turn = await policy.complete(request)

    opening = renderer.call_opening()
    assert (list(turn.token_ids[: len(opening)]), len(turn.token_ids)) == (opening, 10)
    whole = [*request.token_ids, *turn.token_ids]
    expected = plain_logprobs(model, whole, range(len(request.token_ids) + len(opening), len(whole)))
    assert turn.logprobs == pytest.approx([0] * len(opening) + expected, abs=1e-3)


async def test_damaged_weights_are_named(tmp_path, renderer):
    model = paper_model(tmp_path / "model")
    random_model(8).config.save_pretrained(Path(model))
    with pytest.raises(UserError, match=f"Cannot load the model {model}"):
        async with opened(Settings(serve={"model": model, "engine": "embedded"}), renderer):
            pytest.fail("It cannot be ready.")
