import asyncio
from dataclasses import replace

import pytest

from contextpilot.policy.decoding import Decoder, Job
from contextpilot.policy.embedded import EmbeddedEngine, EmbeddedPolicy
from contextpilot.policy.policy import Request
from contextpilot.settings import Sampling
from tests.support.models import plain_logprobs, random_model

VOCABULARY = 40
PLAIN = Sampling(temperature=1, top_p=1, top_k=-1)
JOB = Job(list(range(20)), PLAIN, 4, (), 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    random_model(VOCABULARY).save_pretrained(folder)
    return folder


@pytest.fixture
def engine(folder):
    return EmbeddedEngine(folder, VOCABULARY, max_batch=4)


@pytest.fixture
def batches(monkeypatch):
    """The seeds of each batch that is decoded."""
    seen, decode = [], Decoder.decode

    def recording(self, jobs):
        seen.append([job.seed for job in jobs])
        return decode(self, jobs)

    monkeypatch.setattr(Decoder, "decode", recording)
    return seen


def assert_sampled_from(model, job, completion):
    token_ids = [*job.prompt, *completion.token_ids]
    expected = plain_logprobs(model, token_ids, range(len(job.prompt), len(token_ids)))
    assert completion.logprobs == pytest.approx(expected, abs=1e-4)


async def test_waiting_requests_are_batched_oldest_first_and_each_gets_its_own_reply(engine, batches):
    jobs = [replace(JOB, prompt=JOB.prompt[seed:], seed=seed) for seed in range(6)]
    completions = await asyncio.gather(*map(engine.generate, jobs))
    assert batches == [[0, 1, 2, 3], [4, 5]]
    for job, completion in zip(jobs, completions, strict=True):
        assert_sampled_from(random_model(VOCABULARY), job, completion)


async def test_a_request_that_may_grow_long_is_not_padded_into_a_batch(engine, batches):
    long = replace(JOB, max_tokens=10_000, stop_token_ids=range(VOCABULARY), seed=2)
    await asyncio.gather(*map(engine.generate, [JOB, replace(JOB, seed=1), long, replace(JOB, seed=3)]))
    assert batches == [[0, 1], [2], [3]]


async def test_new_weights_take_effect_on_a_prompt_that_was_cached(engine):
    await engine.generate(JOB)
    newer = random_model(VOCABULARY, seed=1)
    await engine.load_weights(newer.state_dict())
    assert_sampled_from(newer, JOB, await engine.generate(JOB))


async def test_new_weights_wait_for_the_running_batch(engine, batches):
    job = replace(JOB, max_tokens=30)
    running = asyncio.create_task(engine.generate(job))
    while not batches:
        await asyncio.sleep(0)
    await engine.load_weights(random_model(VOCABULARY, seed=1).state_dict())
    assert_sampled_from(random_model(VOCABULARY), job, await running)


async def test_releasing_the_cache_frees_it(engine):
    await engine.generate(JOB)
    assert engine._decoder.prefixes.bytes > 0
    await engine.release_cache()
    assert engine._decoder.prefixes.bytes == 0


async def test_an_error_reaches_every_caller_of_its_batch_and_later_batches_run(engine):
    jobs = [JOB, replace(JOB, prompt=[VOCABULARY]), JOB, JOB, JOB]
    *failed, later = await asyncio.gather(*map(engine.generate, jobs), return_exceptions=True)
    assert [type(reply) for reply in failed] == [IndexError] * 4
    assert len(later.token_ids) == JOB.max_tokens


async def test_a_cancelled_caller_does_not_disturb_its_batch(engine, batches):
    leaving, staying = (asyncio.create_task(engine.generate(JOB)) for _ in range(2))
    while not batches:
        await asyncio.sleep(0)
    leaving.cancel()
    assert len((await staying).token_ids) == JOB.max_tokens


@pytest.mark.parametrize("job", [replace(JOB, max_tokens=0), replace(JOB, prompt=[])])
async def test_a_request_for_no_tokens_or_from_no_prompt_is_refused(engine, job):
    with pytest.raises(ValueError, match="Cannot sample"):
        await engine.generate(job)


async def test_the_policy_passes_on_the_seed_the_limit_and_the_stop_tokens(engine):
    policy = EmbeddedPolicy(engine, PLAIN)
    request = Request(JOB.prompt, (), 8, (), 5, "one")
    expected = (await engine.generate(Job(JOB.prompt, PLAIN, 8, (), 5))).token_ids
    assert (await policy.complete(request)).token_ids == expected
    assert (await policy.complete(replace(request, seed=6))).token_ids != expected
    assert (await policy.complete(replace(request, stop_token_ids=expected[:1]))).token_ids == expected[:1]
