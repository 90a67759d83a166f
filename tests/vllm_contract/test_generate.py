"""Our server's `generate`, through verl's and vLLM's own."""

import asyncio
import gc
import math

import pytest
import torch
from omegaconf import OmegaConf
from verl.workers.rollout.llm_server import LLMServerClient
from verl.workers.rollout.replica import TokenOutput
from verl.workers.rollout.router import GlobalRequestLoadBalancer
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer
from vllm import RequestOutput

from contextpilot.clients.retry import Retrier
from contextpilot.clients.usage import Usage
from contextpilot.errors import ServiceError
from contextpilot.policy.policy import Request
from contextpilot.settings import Sampling
from contextpilot.settings.services import RetrySettings
from contextpilot.training.servers.policy import ServerPolicy
from tests.support.sampling import sampling_logprobs
from tests.vllm_contract.scripted_engine import NEXT_LOGITS, VOCABULARY, LocalHandle

PROMPT = [3, 1, 4]
RECIPE = Sampling()
UNFILTERED = Sampling(temperature=1, top_p=1, top_k=-1)


def generate(server, sampling=RECIPE, prompt=PROMPT, **overrides):
    params = {**sampling.model_dump(), "max_tokens": 25, "seed": 1, "logprobs": True, **overrides}
    return server.generate(prompt_ids=prompt, sampling_params=params, request_id="request")


def distributions(token_ids, sampling, prompt=PROMPT):
    """The log-probs that each token was drawn from, as the embedded engine computes them."""
    logits = NEXT_LOGITS[[prompt[-1], *token_ids[:-1]]]
    settings = (sampling.temperature, sampling.top_k, sampling.top_p)
    return sampling_logprobs(logits, [settings] * len(token_ids))


def entropy_of(logprobs):
    return torch.special.entr(logprobs[:20].topk(10).values.exp()).sum().item() / math.log(VOCABULARY)


def sampled_logprobs(logprobs, token_ids):
    return logprobs[range(len(token_ids)), token_ids].tolist()


def policy_on(server, full_determinism=False):
    rollout = {"name": "vllm", "full_determinism": full_determinism}
    balancer = GlobalRequestLoadBalancer({"server": LocalHandle(server)})
    client = LLMServerClient(OmegaConf.create({"actor_rollout_ref": {"rollout": rollout}}), LocalHandle(balancer))
    return ServerPolicy(client, RECIPE, Retrier("policy", RetrySettings(attempts=2, first_wait=0), Usage()), 60)


def request(prompt=PROMPT, *, seed=1, max_tokens=25, stop_token_ids=()):
    return Request(prompt, [], max_tokens=max_tokens, stop_token_ids=stop_token_ids, seed=seed, session="session")


def live_outputs():
    gc.collect()
    return sum(type(each) is RequestOutput for each in gc.get_objects())


@pytest.mark.parametrize(
    ("mode", "sampling", "measured_on"),
    [
        ("processed_logprobs", RECIPE, RECIPE),
        ("processed_logprobs", Sampling(temperature=0), UNFILTERED),
        ("raw_logprobs", RECIPE, UNFILTERED),
    ],
)
@pytest.mark.parametrize("length", [1, 25])
async def test_entropy_follows_the_logprobs_mode(serve, mode, sampling, measured_on, length):
    output = await generate(serve(logprobs_mode=mode), sampling, max_tokens=length)

    expected = distributions(output.token_ids, measured_on)
    assert len(output.token_ids) == length
    assert output.extra_fields["entropy"] == pytest.approx(entropy_of(expected), rel=1e-5)
    assert output.log_probs == pytest.approx(sampled_logprobs(expected, output.token_ids), abs=1e-5)


async def test_filtered_tokens_among_the_top_ten_add_nothing(serve):
    narrow = Sampling(top_k=3)
    output = await generate(serve(), narrow)

    expected = distributions(output.token_ids, narrow)
    assert expected.topk(10).values.isinf().any(dim=-1).all()
    assert output.extra_fields["entropy"] == pytest.approx(entropy_of(expected), rel=1e-5)


async def test_sampled_token_outside_the_top_ten_has_a_logprob_but_adds_no_entropy(serve):
    output = await generate(serve(), UNFILTERED, max_tokens=20)

    expected = distributions(output.token_ids, UNFILTERED)
    sampled = sampled_logprobs(expected, output.token_ids)
    assert (torch.tensor(sampled) < expected.topk(10).values[:, -1]).any()
    assert output.log_probs == pytest.approx(sampled, abs=1e-5)
    assert output.extra_fields["entropy"] == pytest.approx(entropy_of(expected), rel=1e-5)


@pytest.mark.parametrize("overrides", [{}, {"logprobs": False}, {"stop": ["w"]}], ids=str)
async def test_output_is_verls_own_plus_entropy(serve, overrides):
    ours = await generate(serve(), **overrides)
    stock = await generate(serve(vLLMHttpServer), **overrides)

    assert ours.extra_fields.pop("entropy") > 0
    assert ours == stock


async def test_alternatives_are_not_decoded(serve):
    server = serve()
    await generate(server)
    assert [(params.logprobs, params.detokenize) for params in server.engine.core.received] == [(10, False)]


@pytest.mark.parametrize("shared_request_id", [False, True])
async def test_concurrent_requests_keep_their_own_entropy(serve, shared_request_id):
    server = serve()
    policy = policy_on(server, full_determinism=shared_request_id)
    requests = [request([seed % VOCABULARY], seed=seed, max_tokens=2 + seed * 7 % 9) for seed in range(100)]
    server.engine.core.steps_left = 0
    completions = asyncio.gather(*map(policy.complete, requests))
    async with asyncio.timeout(30):
        while len(server.engine.core.running) < len(requests):
            await asyncio.sleep(0)
    server.engine.core.steps_left = math.inf

    for sent, completion in zip(requests, await completions, strict=True):
        expected = distributions(completion.token_ids, RECIPE, sent.token_ids)
        assert len(completion.token_ids) == sent.max_tokens
        assert completion.entropy == pytest.approx(entropy_of(expected), rel=1e-5)


@pytest.mark.parametrize("steps", [0, 3])
async def test_aborted_request_has_no_entropy_and_the_server_resumes(serve, steps):
    server = serve()
    pending = asyncio.create_task(generate(server))
    await server.engine.core.stall_after(steps)

    if steps == 0:
        # verl's abort waits for each admitted request's first output.
        await server.engine.abort("request")
    else:
        assert (await server.abort_all_requests())["aborted_count"] == 1
    output = await pending
    assert (output.stop_reason, len(output.token_ids)) == ("aborted", steps)
    assert "entropy" not in output.extra_fields

    await server.resume_generation()
    server.engine.core.steps_left = math.inf
    assert await generate(server) == await generate(serve())


async def test_rejected_request_is_a_service_error(serve):
    server = serve()
    await server.abort_all_requests(reject_request=True)
    with pytest.raises(ServiceError, match="aborted"):
        await policy_on(server).complete(request())
    assert server.engine.core.received == []


async def test_finished_request_leaves_nothing_behind(serve):
    server = serve()
    before = live_outputs()
    await generate(server)
    assert live_outputs() <= before


async def test_cancelled_request_is_aborted_in_the_engine_and_leaves_nothing_behind(serve):
    server = serve()
    before = live_outputs()
    pending = asyncio.create_task(generate(server))
    await server.engine.core.stall_after(3)

    pending.cancel()
    await asyncio.wait([pending])

    assert pending.cancelled()
    assert server.engine.core.running == {}
    assert not server.engine.output_processor.has_unfinished_requests()
    del pending
    await asyncio.sleep(0)
    assert live_outputs() <= before


async def test_refused_request_does_not_disturb_the_next(serve):
    server = serve()
    with pytest.raises(ValueError, match="no room"):
        await generate(server, prompt=[1] * 256)
    assert await generate(server) == await generate(serve())


async def test_answer_that_bypassed_the_engine_is_an_error(serve, monkeypatch):
    async def answer_elsewhere(self, **arguments):
        return TokenOutput(token_ids=[1], stop_reason="completed")

    monkeypatch.setattr(vLLMHttpServer, "generate", answer_elsewhere)
    with pytest.raises(RuntimeError, match="entropy is unknown"):
        await generate(serve())
