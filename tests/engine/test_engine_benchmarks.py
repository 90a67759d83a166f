from dataclasses import replace

import pytest

from benchmarks import engine_beside_vllm
from benchmarks.speed import engine
from benchmarks.speed.engine_baseline import GenerateEngine
from benchmarks.speed.engine_episodes import ROLLOUTS, TURNS, describe, play
from contextpilot.engine.embedded import EmbeddedEngine
from contextpilot.engine.sequence import Job
from contextpilot.settings import Sampling
from tests.support.models import random_model
from tests.support.openai_server import OpenAIServer, sampled

VOCABULARY = 40


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    random_model(VOCABULARY).save_pretrained(folder)
    return folder


async def test_the_baseline_samples_what_the_engine_does_also_with_new_weights(folder):
    ours, theirs = EmbeddedEngine(folder, VOCABULARY), GenerateEngine(folder, VOCABULARY, max_num_seqs=4)
    job, lengths = Job(list(range(9)), Sampling(), 12, (3, 4, 5, 6), 0), set()
    for seed in range(4):
        for side in (ours, theirs):
            await side.load_weights(random_model(VOCABULARY, seed).state_dict())
        first, second = [await side.generate(replace(job, seed=seed)) for side in (ours, theirs)]
        assert first.token_ids == second.token_ids
        assert [*first.logprobs, first.entropy] == pytest.approx([*second.logprobs, second.entropy], abs=1e-4)
        lengths.add(len(first.token_ids))
    assert len(lengths) > 1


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
def test_the_report_has_the_ratio_and_the_workload(folder):
    report = engine.compare(folder, 1)
    expected = report["generate_seconds"]["median"] / report["engine_seconds"]["median"]
    assert (report["median"], report["episodes"]) == (pytest.approx(expected, rel=0.01), 32)


@pytest.mark.full
def test_a_server_gets_every_request_and_new_words_in_each_repeat(folder):
    with OpenAIServer(lambda request: sampled([1] * request.body["max_tokens"])) as server:
        report = engine_beside_vllm.compare(server.url, folder, repeats=2, queries=1)
    bodies = [request.body for request in server.requests[1:]]
    assert len(bodies) == 2 * report["requests"] == 2 * ROLLOUTS * TURNS
    assert all(body["ignore_eos"] for body in bodies)
    assert len({tuple(body["prompt"][:20]) for body in bodies}) == 2
