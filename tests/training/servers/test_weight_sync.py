"""The deadlines around the servers, with futures in place of Ray's. test_vllm_run.py has the real faults."""

import asyncio
import gc
import inspect
from types import SimpleNamespace

import pytest
from ray.exceptions import ActorDiedError, RayTaskError
from verl.checkpoint_engine import CheckpointEngineManager

from contextpilot.training.servers.failure import ServerFailure
from contextpilot.training.servers.weight_sync import WeightSync


class Outcome:
    """Awaitable more than once, as Ray's references are. With no outcome, it never ends."""

    def __init__(self, *outcome):
        self.outcome = outcome

    def __await__(self):
        if not self.outcome:
            yield from asyncio.Event().wait().__await__()
        if isinstance(self.outcome[0], Exception):
            raise self.outcome[0]
        return self.outcome[0]


def send(update, *failures):
    ranks = SimpleNamespace(update_weights=lambda global_steps, mode: [Outcome(None), update])
    servers = [SimpleNamespace(wait_for_failure=SimpleNamespace(remote=lambda f=f: f)) for f in failures]
    WeightSync(ranks, [SimpleNamespace(server_handle=server) for server in servers], timeout=0.05).send_weights(7)


@pytest.mark.parametrize(
    ("update", "failure", "words"),
    [
        (Outcome(), Outcome(), r"after step 7 did not end within 0.05 s \(contextpilot.training.sync_timeout\)"),
        (Outcome(), Outcome("KeyError: 'w'"), r"after step 7 failed in rollout server 1 \(KeyError: 'w'\)"),
        (Outcome(), Outcome(ActorDiedError()), r"failed in rollout server 1 \(ActorDiedError"),
        (Outcome(RayTaskError("f", "", MemoryError("no room"))), Outcome(), r"failed \(MemoryError: no room\)"),
    ],
)
def test_a_sync_that_cannot_end_is_one_message(update, failure, words, caplog):
    with pytest.raises(ServerFailure, match=words):
        send(update, Outcome(), failure)
    gc.collect()  # asyncio reports an error that nobody has collected when its future goes.
    assert "never retrieved" not in caplog.text


def test_we_make_the_calls_that_verl_makes():
    assert "self.actor_wg.update_weights(global_steps=global_steps, mode=self.backend)" in inspect.getsource(
        CheckpointEngineManager.update_weights
    )
    assert "r.sleep() for r in self.replicas" in inspect.getsource(CheckpointEngineManager.sleep_replicas)
