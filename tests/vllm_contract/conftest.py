import os
from types import SimpleNamespace
from unittest import mock

import pytest

# Before vLLM is imported: it would otherwise open a socket to a public address to learn its own.
os.environ.update(VLLM_HOST_IP="127.0.0.1", VLLM_NO_USAGE_STATS="1")

import ray
import torch
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast, Qwen3Config
from verl.workers.config import HFModelConfig, RolloutConfig
from verl.workers.rollout.replica import RolloutMode

from contextpilot.training.servers.vllm_server import EntropyServer
from tests.vllm_contract.scripted_engine import MODEL_VOCABULARY, VOCABULARY, ScriptedEngine


@pytest.fixture(autouse=True)
def uncompiled():
    with torch.compiler.set_stance("force_eager"):
        yield


@pytest.fixture(scope="session")
def model_config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    words = models.WordLevel({f"w{token}": token for token in range(VOCABULARY)}, unk_token="w0")
    PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), eos_token="w0", pad_token="w0").save_pretrained(folder)
    Qwen3Config(vocab_size=MODEL_VOCABULARY, architectures=["Qwen3ForCausalLM"]).save_pretrained(folder)
    return HFModelConfig(path=str(folder))


@pytest.fixture
def build_server(model_config, monkeypatch):
    """Runs verl's constructor outside Ray. The server has no engine until it is launched or given one."""
    monkeypatch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(get_job_id=lambda: "job"))
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "127.0.0.1")

    def build(server_class=EntropyServer, **rollout):
        return server_class(
            config=RolloutConfig(name="vllm", tensor_model_parallel_size=1, max_model_len=256, **rollout),
            model_config=model_config,
            rollout_mode=RolloutMode.HYBRID,
            workers=[],
            replica_rank=0,
            node_rank=0,
            gpus_per_node=1,
            nnodes=1,
            cuda_visible_devices="",
        )

    with mock.patch.dict(os.environ):
        yield build


@pytest.fixture
def serve(build_server, model_config):
    def start(server_class=EntropyServer, **rollout):
        server = build_server(server_class, **rollout)
        server.engine = ScriptedEngine(model_config.tokenizer, server.config.logprobs_mode)
        return server

    return start
