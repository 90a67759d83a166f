import math
import random
from collections import Counter
from dataclasses import replace

import pytest

from contextpilot.engine.scheduler import Scheduler
from contextpilot.engine.sequence import Job, SequenceState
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


class Batches(Scheduler):
    """Decodes a list of jobs to their end, and keeps the sizes of the spans of each forward pass."""

    def __init__(self, model, vocabulary=VOCABULARY, cache_bytes=1 << 22, raw_logprobs=False, max_num_seqs=64):
        super().__init__(
            model, vocabulary, max_num_seqs=max_num_seqs, cache_bytes=cache_bytes, raw_logprobs=raw_logprobs
        )
        self.passes, run = [], self.runner.run
        self.runner.run = lambda spans: self.passes.append([len(span.token_ids) for span in spans]) or run(spans)

    def add(self, *jobs):
        turns = list(map(SequenceState, jobs))
        self.waiting.extend(turns)
        return turns

    def decode(self, jobs):
        turns = self.add(*jobs)
        while self.busy:
            assert [turn.error for turn in self.step() if turn.error] == []
        assert self.prefix_cache.available == self.capacity
        return [turn.completion(VOCABULARY) for turn in turns]


def whole(job, completion):
    """The prompt with its turn, and the places of the turn."""
    token_ids = [*job.prompt, *completion.token_ids]
    return token_ids, range(len(job.prompt), len(token_ids))


@pytest.mark.parametrize("cache_bytes", [44_000, 70_000, 1 << 22])
def test_batched_cached_decoding_equals_a_plain_forward_pass(model, cache_bytes):
    decoder = Batches(model, cache_bytes=cache_bytes)
    for jobs in (MIXED, MIXED[::-1]):
        for job, completion in zip(jobs, decoder.decode(jobs), strict=True):
            expected = plain_logprobs(model, *whole(job, completion), job.sampling.temperature)
            assert len(completion.token_ids) == job.max_tokens
            assert completion.logprobs == pytest.approx(expected, abs=1e-4)
        assert sum(store.nbytes for store in decoder.runner._kv_cache) <= cache_bytes


def test_a_turn_does_not_depend_on_its_batch_mates(model):
    jobs = [*MIXED, replace(JOB, sampling=Sampling()), replace(JOB, sampling=Sampling(temperature=0))]
    for job, together in zip(jobs, Batches(model).decode(jobs), strict=True):
        (alone,) = Batches(model).decode([job])
        assert together.token_ids == alone.token_ids
        assert together.logprobs == pytest.approx(alone.logprobs, abs=1e-4)
        assert together.entropy == pytest.approx(alone.entropy, abs=1e-4)


def test_the_next_turn_computes_only_what_follows_the_sampled_tokens(model):
    decoder = Batches(model)
    (first,) = decoder.decode([replace(JOB, max_tokens=3)])
    decoder.decode([replace(JOB, prompt=[*JOB.prompt, *first.token_ids, *TEXT[:5]], max_tokens=1)])
    assert decoder.passes == [[9], [1], [1], [1 + 5]]


def test_what_prompts_share_is_computed_once_even_if_they_arrive_together(model):
    decoder = Batches(model)
    decoder.decode([replace(JOB, prompt=prompt, max_tokens=1) for prompt in (TEXT[:30], TEXT[:30], TEXT[:45])])
    decoder.decode([replace(JOB, prompt=TEXT[:20] + TEXT[50:], max_tokens=1)])
    assert decoder.passes == [[30, 15], [10]]


def test_siblings_share_steps_while_they_agree_and_a_late_one_needs_none(model):
    decoder = Batches(model)
    together = decoder.decode([JOB, JOB, JOB])
    assert together + decoder.decode([JOB]) == together[:1] * 4
    assert decoder.passes == [[9]] + [[1]] * 11


def test_turns_join_and_leave_between_steps_oldest_first(model):
    decoder = Batches(model, max_num_seqs=2)
    (long,) = decoder.add(JOB)
    decoder.step()
    short, late = decoder.add(Job(TEXT[20:25], PLAIN, 2, (), 0), Job(TEXT[30:37], PLAIN, 1, (), 0))
    assert [decoder.step() for _ in range(3)] == [[], [short], [late]]
    assert decoder.passes == [[9], [1, 5], [1, 1], [1, 7]]
    long.cancelled = True
    assert (decoder.step(), decoder.busy, len(decoder.passes)) == ([long], False, 4)


def test_a_long_prompt_is_read_in_parts_while_others_go_on(model, monkeypatch):
    monkeypatch.setattr("contextpilot.engine.scheduler._MAX_NUM_BATCHED_TOKENS", 25)
    decoder = Batches(model)
    decoder.decode([replace(JOB, max_tokens=3), replace(JOB, prompt=TEXT[10:], max_tokens=1)])
    assert decoder.passes == [[9, 16], [1, 24], [1, 10]]


def test_turns_that_outgrow_the_cache_together_take_turns_and_sample_the_same(model):
    jobs = [Job(TEXT[seed : seed + 4], PLAIN, 50, (), seed) for seed in range(3)]
    roomy, tight = Batches(model), Batches(model, cache_bytes=44_000)
    for free, cramped in zip(roomy.decode(jobs), tight.decode(jobs), strict=True):
        assert cramped.token_ids == free.token_ids
    assert tight.passes[0] == [4, 4, 4]
    assert sum(map(sum, tight.passes)) > sum(map(sum, roomy.passes))


def test_tokens_are_drawn_as_often_as_the_model_says(model):
    draws = 2000
    completions = Batches(model).decode([replace(JOB, max_tokens=1, seed=seed) for seed in range(draws)])
    counts = Counter(completion.token_ids[0] for completion in completions)
    expected = logprobs_at(model, JOB.prompt, [len(JOB.prompt)])[0].exp().tolist()
    assert max(expected) < 0.6
    for token_id, share in enumerate(expected):
        assert abs(counts[token_id] - draws * share) <= 4 * math.sqrt(draws * share) + 1


def test_greedy_decoding_takes_the_likeliest_token_whatever_the_seed(model):
    jobs = [replace(JOB, sampling=Sampling(temperature=0), seed=seed) for seed in range(3)]
    for completion in Batches(model).decode(jobs):
        assert completion.token_ids == logprobs_at(model, *whole(JOB, completion)).argmax(-1).tolist()


@pytest.mark.parametrize("sampling", [Sampling(temperature=1e-40, top_k=-1, top_p=1), Sampling(top_p=1e-60)])
def test_a_vanishing_temperature_or_top_p_samples_the_greedy_tokens_with_certainty(model, sampling):
    jobs = [replace(JOB, sampling=each) for each in (sampling, Sampling(temperature=0))]
    nearly, greedy = Batches(model).decode(jobs)
    assert (nearly.token_ids, nearly.logprobs, nearly.entropy) == (greedy.token_ids, [0] * JOB.max_tokens, 0)


def test_a_stop_token_ends_its_own_turn_only_and_is_kept(model):
    (free,) = Batches(model).decode([JOB])
    stop = free.token_ids[5]
    stopped, other = Batches(model).decode([replace(JOB, stop_token_ids=(stop,)), JOB])
    assert stopped.token_ids == free.token_ids[: free.token_ids.index(stop) + 1]
    assert other.token_ids == free.token_ids


def test_ids_past_the_tokenizer_are_never_sampled(model):
    completions = Batches(model, vocabulary=12).decode([replace(JOB, seed=seed) for seed in range(8)])
    assert max(max(completion.token_ids) for completion in completions) < 12


def test_logprobs_are_those_of_the_sampled_distribution_unless_raw_ones_are_asked_for(model):
    job = replace(JOB, sampling=Sampling(temperature=0.5, top_k=1))
    (processed,), (raw,) = Batches(model).decode([job]), Batches(model, raw_logprobs=True).decode([job])
    assert raw.token_ids == processed.token_ids
    assert (processed.logprobs, processed.entropy) == ([0] * job.max_tokens, 0)
    assert raw.logprobs == pytest.approx(plain_logprobs(model, *whole(job, raw)), abs=1e-4)


def test_entropy_comes_from_the_ten_likeliest_tokens_at_the_first_twenty_places(model):
    job = replace(JOB, max_tokens=25)
    (completion,) = Batches(model).decode([job])
    likeliest = logprobs_at(model, *whole(job, completion))[:20].topk(10).values
    expected = float(-(likeliest.exp() * likeliest).sum()) / math.log(VOCABULARY)
    assert completion.entropy == pytest.approx(expected, abs=1e-4)
