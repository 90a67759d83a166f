"""How our classes hook into verl's. tests/training/servers/test_vllm_run.py trains through them."""

import os
from importlib import metadata
from types import SimpleNamespace
from unittest import mock

import pytest
from verl.workers.config import RolloutConfig
from verl.workers.rollout.vllm_rollout.utils import vLLMColocateWorkerExtension
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer

from contextpilot.errors import UserError
from contextpilot.training.cluster.leftovers import RUN_ID, remove_sockets
from contextpilot.training.servers.vllm_sender import VllmSender
from contextpilot.training.servers.vllm_server import EntropyReplica


def replica(model_config, **rollout):
    config = RolloutConfig(name="vllm", tensor_model_parallel_size=1, **rollout)
    return EntropyReplica(replica_rank=0, config=config, model_config=model_config, gpus_per_node=1)


def test_vllm_is_the_release_that_verl_pins():
    assert f'vllm=={metadata.version("vllm")}; extra == "vllm"' in metadata.requires("verl")


async def test_the_sender_and_the_receiver_of_a_sync_name_the_same_socket(build_server, model_config, monkeypatch):
    os.environ.update({RUN_ID: "0a1b", "RANK": "0", "RAY_LOCAL_WORLD_SIZE": "1"})
    monkeypatch.setattr(vLLMHttpServer, "launch_server", mock.AsyncMock())
    server = build_server()
    await server.launch_server()
    remove_sockets()
    sender = VllmSender(server.config, model_config, device_mesh=None)
    receiver = SimpleNamespace(model_runner=None, local_rank=0)
    assert "0a1b" in sender.zmq_handle == vLLMColocateWorkerExtension._get_zmq_handle(receiver)


@pytest.mark.parametrize("mode", ["raw_logits", "processed_logits"])
def test_logits_are_refused_before_any_server_starts(model_config, mode):
    with pytest.raises(UserError, match=f"logprobs_mode={mode}"):
        replica(model_config, logprobs_mode=mode)
