"""How our classes hook into verl's. tests/training/servers/test_vllm_run.py trains through them."""

import os
from importlib import metadata
from types import SimpleNamespace
from unittest import mock

from verl.workers.rollout.vllm_rollout.utils import vLLMColocateWorkerExtension
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer

from contextpilot.training.cluster.leftovers import RUN_ID, remove_sockets
from contextpilot.training.servers.vllm_sender import VllmSender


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
