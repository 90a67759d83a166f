import asyncio
from dataclasses import replace

import pytest

from contextpilot.engine.embedded import EmbeddedEngine, EmbeddedPolicy
from contextpilot.engine.sequence import Job
from contextpilot.errors import UserError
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
    return EmbeddedEngine(folder, VOCABULARY, max_num_seqs=4)


async def started(engine, job):
    task = asyncio.create_task(engine.generate(job))
    while not engine._scheduler.running:
        await asyncio.sleep(0)
    return task


def assert_sampled_from(model, job, completion):
    token_ids = [*job.prompt, *completion.token_ids]
    expected = plain_logprobs(model, token_ids, range(len(job.prompt), len(token_ids)))
    assert completion.logprobs == pytest.approx(expected, abs=1e-4)


async def test_more_requests_than_a_batch_holds_each_get_their_own_reply(engine):
    jobs = [replace(JOB, prompt=JOB.prompt[seed:], seed=seed) for seed in range(6)]
    for job, completion in zip(jobs, await asyncio.gather(*map(engine.generate, jobs)), strict=True):
        assert_sampled_from(random_model(VOCABULARY), job, completion)


async def test_a_late_request_overtakes_a_long_one_which_leaves_when_cancelled(engine):
    endless = await started(engine, replace(JOB, max_tokens=100_000, seed=1))
    assert_sampled_from(random_model(VOCABULARY), JOB, await engine.generate(JOB))
    assert endless.cancel()
    await asyncio.wait_for(engine.release_cache(), 30)
    assert not engine._scheduler.busy


async def test_new_weights_take_effect_on_a_prompt_that_was_cached(engine):
    await engine.generate(JOB)
    newer = random_model(VOCABULARY, seed=1)
    await engine.load_weights(newer.state_dict())
    assert_sampled_from(newer, JOB, await engine.generate(JOB))


async def test_new_weights_wait_for_earlier_requests_and_hold_back_later_ones(engine):
    job, newer = replace(JOB, max_tokens=200), random_model(VOCABULARY, seed=1)
    running = await started(engine, job)
    _, later = await asyncio.gather(engine.load_weights(newer.state_dict()), engine.generate(JOB))
    assert_sampled_from(random_model(VOCABULARY), job, await running)
    assert_sampled_from(newer, JOB, later)


async def test_a_completion_counts_the_prompt_tokens_that_came_from_the_cache(engine):
    fork = replace(JOB, prompt=[*JOB.prompt[:12], 39, 38])
    assert [(await engine.generate(job)).cached_tokens for job in (JOB, fork, JOB)] == [0, 12, 20]
    await engine.release_cache()
    siblings = await asyncio.gather(*map(engine.generate, [JOB] * 3))
    assert [completion.cached_tokens for completion in siblings] == [0, 20, 20]


async def test_batch_invariant_completions_are_equal_bit_for_bit_in_any_order_and_company(folder):
    jobs = [Job([*JOB.prompt, *range(seed * 7 % 30)], PLAIN, 20, (), seed) for seed in range(8)]

    async def repeats(**options):
        engine = EmbeddedEngine(folder, VOCABULARY, **options)
        together = await asyncio.gather(*map(engine.generate, jobs))
        await engine.release_cache()
        backwards = [await engine.generate(job) for job in reversed(jobs)]
        return [one == other for one, other in zip(together, reversed(backwards), strict=True)]

    assert await repeats(batch_invariant=True) == [True] * len(jobs)
    assert not all(await repeats()), "these jobs would not show a difference"


async def test_releasing_the_cache_empties_it(engine):
    await engine.generate(JOB)
    assert len(engine._scheduler.prefix_cache) > 0
    await engine.release_cache()
    assert len(engine._scheduler.prefix_cache) == 0


async def test_an_error_reaches_every_caller_of_its_step_and_leaves_nothing_in_the_cache(engine, monkeypatch):
    def fail_once(spans):
        monkeypatch.undo()
        raise MemoryError

    monkeypatch.setattr(engine._scheduler.runner, "run", fail_once)
    *failed, later = await asyncio.gather(*map(engine.generate, [JOB] * 5), return_exceptions=True)
    assert [type(reply) for reply in failed] == [MemoryError] * 4
    assert_sampled_from(random_model(VOCABULARY), JOB, later)


async def test_a_cancelled_caller_does_not_disturb_the_sibling_that_shares_its_tokens(engine):
    job = replace(JOB, max_tokens=200)
    leaving, staying = await asyncio.gather(started(engine, job), started(engine, job))
    assert leaving.cancel()
    assert_sampled_from(random_model(VOCABULARY), job, await staying)


async def test_a_request_that_cannot_run_fails_alone_and_says_why(folder):
    engine = EmbeddedEngine(folder, VOCABULARY, cache_megabytes=0.1)
    jobs = [replace(JOB, prompt=[VOCABULARY]), replace(JOB, max_tokens=1000), JOB]
    unknown, long, good = await asyncio.gather(*map(engine.generate, jobs), return_exceptions=True)
    assert isinstance(unknown, ValueError)
    assert "outside the model's 40 embeddings" in str(unknown)
    assert isinstance(long, UserError)
    assert "contextpilot.serve.cache_megabytes" in str(long)
    assert len(good.token_ids) == JOB.max_tokens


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
