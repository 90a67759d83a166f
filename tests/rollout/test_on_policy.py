import random

import pytest

from contextpilot.engine.embedded import EmbeddedEngine, EmbeddedPolicy
from contextpilot.settings import Sampling
from tests.support.episodes import make_runner, tight_limits
from tests.support.models import plain_logprobs, random_model
from tests.support.scripted import call
from tests.support.tokenizers import renderer_for
from tests.support.trees import build_row

SAMPLING = Sampling(temperature=0.7, top_p=1, top_k=-1)
# By the number of messages so far. The read brings a forced cleanup, which adds two.
TURNS = {
    2: call("buildIndex"),
    4: call("plan", strategy="Read."),
    6: call("readChunk", chunk_id=0),
    10: call("deleteContext", msg_id=4),
    12: call("finish", answer="B"),
}


class SteeredPolicy:
    """The real engine, but its draws land on scripted tokens, since a random model makes no valid call."""

    def __init__(self, engine):
        self._policy = EmbeddedPolicy(engine, SAMPLING)
        self._token_by_uniform = {}

    async def complete(self, request):
        thought = random.Random(request.seed).choice(["\n\n", "Hm.", "\nLet me see.\n"])
        text = f"<think>{thought}</think>\n\n{TURNS[len(request.messages)]}<|im_end|>"
        uniforms = random.Random(request.seed)
        self._token_by_uniform |= {uniforms.random(): token_id for token_id in renderer_for().codec.encode(text)}
        return await self._policy.complete(request)

    def draw(self, uniform):
        return self._token_by_uniform[uniform]


async def test_a_plain_pass_over_each_row_gives_the_logprobs_of_the_sampler(task, tmp_path, monkeypatch):
    vocabulary = len(renderer_for().tokenizer)
    model = random_model(vocabulary)
    model.save_pretrained(tmp_path)
    policy = SteeredPolicy(EmbeddedEngine(tmp_path, vocabulary))
    monkeypatch.setattr("contextpilot.engine.sampler.Distribution.draw", policy.draw)
    runner = make_runner(limits=tight_limits(450, turn_tokens=64), rollout={"initial": 1, "rows_per_branch": 1})

    tree = await runner.train(task, policy, 1)

    assert [tree.nodes[episode.last_node].reward for episode in tree.episodes] == [1] * 5
    assert any(node.inserted for node in tree.nodes)
    checked = 0
    for segment in tree.segments:
        row = build_row(tree, segment.first_node, segment.node)
        places = [place for place, counts in enumerate(row.mask) if counts]
        shifted = [len(row.prompt) + place for place in places]
        expected = plain_logprobs(model, row.prompt + row.response, shifted, SAMPLING.temperature)
        assert [row.logprobs[place] for place in places] == pytest.approx(expected, abs=1e-4)
        checked += len(places)
    assert checked == sum(len(node.output) for node in tree.nodes)
