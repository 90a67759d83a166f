"""Which failures of verl's rollout servers are outages, and which are bugs."""

import pytest
from ray.exceptions import ActorDiedError, RayTaskError
from verl.workers.rollout.replica import TokenOutput

from contextpilot.errors import ServiceError
from contextpilot.policy.policy import Request
from contextpilot.remote.retry import Retrier
from contextpilot.remote.usage import Usage
from contextpilot.settings import Sampling
from contextpilot.settings.services import RetrySettings
from contextpilot.training.server_policy import ServerPolicy

DONE = TokenOutput(token_ids=[7], log_probs=[-1.0], stop_reason="completed", extra_fields={"entropy": 0.5})
ABORTED = TokenOutput(token_ids=[], stop_reason="aborted")


class Client:
    def __init__(self, *outcomes):
        self.outcomes = list(outcomes)

    async def generate(self, *_, **__):
        if isinstance(outcome := self.outcomes.pop(0), Exception):
            raise outcome
        return outcome


async def complete(*outcomes):
    retrier = Retrier("policy", RetrySettings(attempts=3, first_wait=0), Usage())
    request = Request(token_ids=(1,), messages=(), max_tokens=4, stop_token_ids=(2,), seed=0, session="0")
    return await ServerPolicy(Client(*outcomes), Sampling(), retrier).complete(request)


async def test_an_aborted_request_and_a_lost_server_are_tried_again():
    assert (await complete(ABORTED, ActorDiedError(), DONE)).token_ids == [7]


async def test_a_server_that_stays_away_is_an_outage():
    with pytest.raises(ServiceError, match="died") as caught:
        await complete(*[ActorDiedError()] * 3)
    assert caught.value.service == "policy"


async def test_an_exception_in_the_server_is_a_bug():
    with pytest.raises(RayTaskError):
        await complete(RayTaskError("generate", "", KeyError("entropy")), DONE)
