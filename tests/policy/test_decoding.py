import math
import random
from collections import Counter
from dataclasses import replace

import pytest

from contextpilot.policy.decoding import Decoder, Job
from contextpilot.policy.prefix_cache import PrefixCache
from contextpilot.settings import Sampling
from tests.support.models import logprobs_at, plain_logprobs, random_model

VOCABULARY = 40
PLAIN = Sampling(temperature=1, top_p=1, top_k=-1)
COOLER = Sampling(temperature=0.7, top_p=1, top_k=-1)
TEXT = random.Random(0).choices(range(VOCABULARY), k=60)
JOB = Job(TEXT[:9], PLAIN, 12, (), 0)
# Prompts that repeat, extend and leave one another, and turns that end at different times.
MIXED = [
    Job(TEXT[:30], PLAIN, 9, (), 1),
    Job(TEXT[:1], PLAIN, 14, (), 2),
    Job(TEXT, COOLER, 3, (), 3),
    Job(TEXT[:30], PLAIN, 1, (), 4),
    Job(TEXT[:20] + TEXT[40:], COOLER, 11, (), 5),
]


@pytest.fixture(scope="module")
def model():
    return random_model(VOCABULARY)


def decoder_of(model, vocabulary=VOCABULARY, cache_bytes=1 << 20, **options):
    return Decoder(model, vocabulary, PrefixCache(cache_bytes), **options)


def whole(job, completion):
    """The prompt with its turn, and the places of the turn."""
    token_ids = [*job.prompt, *completion.token_ids]
    return token_ids, range(len(job.prompt), len(token_ids))


@pytest.mark.parametrize("cache_bytes", [0, 16_000, 1 << 20])
def test_batched_cached_decoding_equals_a_plain_forward_pass(model, cache_bytes):
    decoder = decoder_of(model, cache_bytes=cache_bytes)
    for jobs in (MIXED, MIXED[::-1]):
        for job, completion in zip(jobs, decoder.decode(jobs), strict=True):
            expected = plain_logprobs(model, *whole(job, completion), job.sampling.temperature)
            assert len(completion.token_ids) == job.max_tokens
            assert completion.logprobs == pytest.approx(expected, abs=1e-4)
        assert decoder.prefixes.bytes <= cache_bytes


def test_a_turn_does_not_depend_on_its_batch_mates(model):
    jobs = [*MIXED, replace(JOB, sampling=Sampling()), replace(JOB, sampling=Sampling(temperature=0))]
    for job, together in zip(jobs, decoder_of(model).decode(jobs), strict=True):
        (alone,) = decoder_of(model).decode([job])
        assert together.token_ids == alone.token_ids
        assert together.logprobs == pytest.approx(alone.logprobs, abs=1e-4)
        assert together.entropy == pytest.approx(alone.entropy, abs=1e-4)


def test_only_tokens_past_the_cached_prefix_are_computed(model):
    decoder, widths = decoder_of(model), []
    with model.register_forward_pre_hook(lambda _, inputs: widths.append(inputs[0].shape[1])):
        for prompt in (TEXT[:30], TEXT[:45], TEXT[:45]):
            decoder.decode([Job(prompt, PLAIN, 1, (), seed) for seed in range(2)])
    assert widths == [30, 15, 1]


def test_tokens_are_drawn_as_often_as_the_model_says(model):
    draws = 2000
    completions = decoder_of(model).decode([replace(JOB, max_tokens=1, seed=seed) for seed in range(draws)])
    counts = Counter(completion.token_ids[0] for completion in completions)
    expected = logprobs_at(model, JOB.prompt, [len(JOB.prompt)])[0].exp().tolist()
    assert max(expected) < 0.6
    for token_id, share in enumerate(expected):
        assert abs(counts[token_id] - draws * share) <= 4 * math.sqrt(draws * share) + 1


def test_greedy_decoding_takes_the_likeliest_token_whatever_the_seed(model):
    jobs = [replace(JOB, sampling=Sampling(temperature=0), seed=seed) for seed in range(3)]
    for completion in decoder_of(model).decode(jobs):
        assert completion.token_ids == logprobs_at(model, *whole(JOB, completion)).argmax(-1).tolist()


def test_a_stop_token_ends_its_own_turn_only_and_is_kept(model):
    (free,) = decoder_of(model).decode([JOB])
    stop = free.token_ids[5]
    stopped, other = decoder_of(model).decode([replace(JOB, stop_token_ids=(stop,)), JOB])
    assert stopped.token_ids == free.token_ids[: free.token_ids.index(stop) + 1]
    assert other.token_ids == free.token_ids


def test_ids_past_the_tokenizer_are_never_sampled(model):
    completions = decoder_of(model, vocabulary=12).decode([replace(JOB, seed=seed) for seed in range(8)])
    assert max(max(completion.token_ids) for completion in completions) < 12


def test_logprobs_are_those_of_the_sampled_distribution_unless_raw_ones_are_asked_for(model):
    job = replace(JOB, sampling=Sampling(temperature=0.5, top_k=1))
    (processed,), (raw,) = decoder_of(model).decode([job]), decoder_of(model, raw_logprobs=True).decode([job])
    assert raw.token_ids == processed.token_ids
    assert (processed.logprobs, processed.entropy) == ([0] * job.max_tokens, 0)
    assert raw.logprobs == pytest.approx(plain_logprobs(model, *whole(job, raw)), abs=1e-4)


def test_entropy_comes_from_the_ten_likeliest_tokens_at_the_first_twenty_places(model):
    job = replace(JOB, max_tokens=25)
    (completion,) = decoder_of(model).decode([job])
    likeliest = logprobs_at(model, *whole(job, completion))[:20].topk(10).values
    expected = float(-(likeliest.exp() * likeliest).sum()) / math.log(VOCABULARY)
    assert completion.entropy == pytest.approx(expected, abs=1e-4)
