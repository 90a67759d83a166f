import pytest

from benchmarks.speed import engine
from benchmarks.speed.engine_episodes import ROLLOUTS, TURNS, describe, play
from contextpilot.engine.embedded import EmbeddedEngine
from tests.support.models import random_model
from tests.support.openai_server import OpenAIServer, sampled

VOCABULARY = 40


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    random_model(VOCABULARY).save_pretrained(folder)
    return folder


async def test_each_episode_has_one_edit_and_the_engine_keeps_exactly_the_distinct_tokens(folder):
    ours = EmbeddedEngine(folder, VOCABULARY)
    played = await play(ours.generate, VOCABULARY, queries=1)
    assert describe(played)["distinct_tokens"] == len(ours._scheduler.prefix_cache)
    for start in range(0, ROLLOUTS * TURNS, TURNS):
        turns = played[start : start + TURNS]
        wholes = [[*job.prompt, *completion.token_ids] for job, completion in turns]
        edited = [job.prompt[: len(whole)] != whole for whole, (job, _) in zip(wholes, turns[1:], strict=False)]
        assert sum(edited) == 1


@pytest.mark.full
def test_a_server_gets_every_request_and_new_words_in_each_repeat(folder):
    with OpenAIServer(lambda request: sampled([1] * request.body["max_tokens"]), model=engine.SERVED_NAME) as server:
        report = engine.compare(server.url, folder, repeats=2, queries=1)
    bodies = [request.body for request in server.requests[1:]]
    assert len(bodies) == 2 * report["requests"] == 2 * ROLLOUTS * TURNS
    assert all(body["ignore_eos"] for body in bodies)
    assert len({tuple(body["prompt"][:20]) for body in bodies}) == 2
