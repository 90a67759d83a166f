"""Through verl's own client and load balancer: where turns go, and which failures are outages or bugs."""

import asyncio
import inspect
from collections import Counter
from types import SimpleNamespace

import pytest
from omegaconf import OmegaConf
from ray.exceptions import ActorDiedError, RayTaskError
from verl.workers.rollout.llm_server import LLMServerClient
from verl.workers.rollout.replica import TokenOutput
from verl.workers.rollout.router import GlobalRequestLoadBalancer

from contextpilot.clients.retry import Retrier
from contextpilot.clients.usage import Usage
from contextpilot.errors import ServiceError
from contextpilot.policy.policy import Request
from contextpilot.settings import Sampling
from contextpilot.settings.services import RetrySettings
from contextpilot.training.servers.failure import ServerFailure
from contextpilot.training.servers.policy import ServerPolicy

DONE = TokenOutput(
    token_ids=[7], log_probs=[-1.0], stop_reason="completed", extra_fields={"entropy": 0.5, "num_cached_tokens": 1}
)
ABORTED = TokenOutput(token_ids=[], stop_reason="aborted")


class Handle:
    """In place of a Ray actor's handle. It counts the calls."""

    def __init__(self, actor):
        self.actor, self.calls = actor, Counter()

    def __getattr__(self, name):
        async def call(**arguments):
            self.calls[name] += 1
            result = getattr(self.actor, name)(**arguments)
            return await result if inspect.isawaitable(result) else result

        return SimpleNamespace(remote=lambda **arguments: asyncio.create_task(call(**arguments)))


class Server:
    def __init__(self, *outcomes):
        self.outcomes = list(outcomes)
        self.prompts = []

    async def generate(self, prompt_ids, **_):
        self.prompts.append(tuple(prompt_ids))
        if isinstance(outcome := self.outcomes.pop(0) if self.outcomes else DONE, Exception):
            raise outcome
        return outcome


def balancer_of(servers):
    return Handle(GlobalRequestLoadBalancer({str(number): Handle(server) for number, server in enumerate(servers)}))


def policy_for(balancer, queries=16, timeout=60):
    config = OmegaConf.create(
        {"data": {"train_batch_size": queries}, "actor_rollout_ref": {"rollout": {"name": "vllm"}}}
    )
    retrier = Retrier("policy", RetrySettings(attempts=3, first_wait=0), Usage())
    return ServerPolicy(LLMServerClient(config, balancer), Sampling(), retrier, timeout)


def request(query=0, episode=0):
    return Request((query, episode), messages=(), max_tokens=4, stop_token_ids=(2,), seed=0, session=str(episode))


async def complete(*outcomes):
    return await policy_for(balancer_of([Server(*outcomes)])).complete(request())


@pytest.mark.parametrize(("queries", "replicas", "lanes"), [(16, 8, 1), (16, 32, 2), (12, 8, 2), (1, 8, 8)])
async def test_queries_load_the_replicas_evenly_and_each_keeps_to_as_few_as_that_allows(queries, replicas, lanes):
    servers = [Server() for _ in range(replicas)]
    balancer = balancer_of(servers)
    # One after the other, so that no replica has a request in flight when a query begins.
    for query in range(queries):
        policy = policy_for(balancer, queries)
        for _ in range(3):
            await asyncio.gather(*(policy.complete(request(query, episode)) for episode in range(8)))
    assert {len(server.prompts) for server in servers} == {queries * 8 * 3 // replicas}
    assert set(Counter(query for s in servers for query in {query for query, _ in s.prompts}).values()) == {lanes}
    assert set(Counter(episode for server in servers for episode in set(server.prompts)).values()) == {1}
    assert (balancer.calls["acquire_server"], balancer.calls["release_server"]) == (queries * lanes, 0)


@pytest.mark.parametrize(("queries", "lanes"), [(7, 2), (9, 3), (17, 2), (19, 2)])
async def test_an_odd_batch_spreads_its_queries_no_further_than_an_even_load_needs(queries, lanes):
    servers = [Server() for _ in range(8)]
    balancer = balancer_of(servers)
    for query in range(queries):
        policy = policy_for(balancer, queries)
        await asyncio.gather(*(policy.complete(request(query, episode)) for episode in range(6)))
    assert max(len(server.prompts) for server in servers) <= 1.25 * queries * 6 / 8
    assert max(Counter(query for s in servers for query in {query for query, _ in s.prompts}).values()) == lanes


@pytest.mark.parametrize(("queries", "sessions"), [(1, ["a", "b", "c", "a/1", "a/2"]), (15, ["a", "b", "c", "d", "e"])])
async def test_a_branch_follows_its_rollout_and_a_nearly_even_batch_keeps_queries_whole(queries, sessions):
    servers = [Server() for _ in range(8)]
    policy = policy_for(balancer_of(servers), queries)
    for session in sessions:
        await policy.complete(request(episode=session))
    (first,) = (server for server in servers if (0, "a") in server.prompts)
    assert [session for _, session in first.prompts] == [s for s in sessions if queries == 15 or s[0] == "a"]


async def test_an_aborted_request_is_tried_again_and_an_outage_if_it_stays_so():
    assert (await complete(ABORTED, ABORTED, DONE)).token_ids == [7]
    with pytest.raises(ServiceError, match="aborted"):
        await complete(*[ABORTED] * 3)


class EngineDeadError(Exception):
    pass


@pytest.mark.parametrize("error", [ActorDiedError(), RayTaskError("generate", "", EngineDeadError("gone"))])
async def test_a_dead_server_ends_the_run_at_once(error):
    with pytest.raises(ServerFailure, match="engine died while sampling"):
        await complete(error, DONE)


async def test_a_request_has_a_deadline():
    stalled = SimpleNamespace(generate=lambda **_: asyncio.Event().wait())
    with pytest.raises(ServerFailure, match=r"within 0\.01 s"):
        await policy_for(balancer_of([stalled]), timeout=0.01).complete(request())


async def test_an_exception_in_the_server_is_a_bug():
    with pytest.raises(RayTaskError):
        await complete(RayTaskError("generate", "", KeyError("entropy")), DONE)
