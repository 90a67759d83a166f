import random

import pytest

from benchmarks.credit_screen import answer_in_view, answer_likelihood, verdicts
from contextpilot.messages import Message, ToolCall
from contextpilot.rollout.delta import Span
from contextpilot.rollout.tree import Tree
from tests.support.models import plain_logprobs, random_model
from tests.support.tokenizers import renderer_for
from tests.support.trees import turns

TRUTH = Tree(task_id="t", truth="Lantern")


def rollout(potential, reward):
    """Two turns. The second one's prompt is the one token `potential`."""
    first, second = turns("SS", reward)
    return [first, second.model_copy(update={"prompt": (Span(new=(potential,)),)})]


@pytest.mark.parametrize(
    ("potential", "reward", "verdict"),
    [(0, 0, "agrees"), (2, 0, "disagrees"), (0, 1, "it alone"), (1, 0, "the outcome alone"), (1, 1, "neither")],
)
def test_each_pair_of_siblings_is_ranked_by_the_potential_and_by_the_reward(potential, reward, verdict):
    tree = TRUTH.with_episode(rollout(1, 1), samples=3).with_episode(rollout(potential, reward), 0, samples=1)
    assert list(verdicts(tree, lambda _, prompt: prompt[0])) == [verdict]


def test_the_potentials_look_at_the_answer_alone():
    renderer = renderer_for()
    assert [answer_in_view(renderer, TRUTH, renderer.codec.encode(text)) for text in ("a lantern.", "none")] == [1, 0]
    model, prompt = random_model(len(renderer.tokenizer)), random.Random(0).choices(range(50), k=5)
    finish = Message("assistant", calls=(ToolCall("finish", {"answer": "Lantern"}),))
    token_ids = [*prompt, *renderer.encode_turn(finish)]
    start = next(place for place in range(5, len(token_ids)) if "L" in renderer.codec.decode([token_ids[place]]))
    expected = sum(plain_logprobs(model, token_ids, list(range(start, len(token_ids)))))
    assert answer_likelihood(model, renderer, TRUTH, prompt) == pytest.approx(expected, abs=1e-3)
