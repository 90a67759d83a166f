"""The undocumented names that we rely on: the server's `engine` and `model_config`, the replica's `server_class`."""

from importlib import metadata
from unittest import mock

import pytest
import ray.cloudpickle
from verl.workers.config import RolloutConfig
from verl.workers.rollout.replica import RolloutReplicaRegistry, get_rollout_replica_class
from verl.workers.rollout.vllm_rollout import vllm_async_server
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer, vLLMReplica
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.platforms import current_platform
from vllm.v1.engine.async_llm import AsyncLLM

from contextpilot.errors import UserError
from contextpilot.policy.entropy import TOP_LOGPROBS
from contextpilot.training.servers.vllm_server import EntropyReplica, EntropyServer
from tests.vllm_contract.scripted_engine import ScriptedEngine


def replica(model_config, replica_class=EntropyReplica, **rollout):
    config = RolloutConfig(name="vllm", tensor_model_parallel_size=1, **rollout)
    return replica_class(replica_rank=0, config=config, model_config=model_config, gpus_per_node=1)


def generate(server):
    return server.generate(prompt_ids=[1], sampling_params={"max_tokens": 2, "seed": 0}, request_id="request")


def test_vllm_is_the_release_that_verl_pins():
    assert f'vllm=={metadata.version("vllm")}; extra == "vllm"' in metadata.requires("verl")


async def test_launch_wraps_the_engine_and_allows_the_top_ten(build_server, model_config, monkeypatch):
    engine = ScriptedEngine(model_config.tokenizer, "processed_logprobs")
    create_config = mock.create_autospec(AsyncEngineArgs.create_engine_config)
    init_app_state = mock.AsyncMock()
    # vLLM's argument parser needs some device to compute its defaults.
    monkeypatch.setattr(current_platform, "device_type", "cpu")
    monkeypatch.setattr(AsyncEngineArgs, "create_engine_config", create_config)
    monkeypatch.setattr(AsyncLLM, "from_vllm_config", lambda **arguments: engine)
    monkeypatch.setattr(vllm_async_server, "build_app", mock.Mock())
    monkeypatch.setattr(vllm_async_server, "init_app_state", init_app_state)
    monkeypatch.setattr(vllm_async_server, "run_uvicorn", mock.AsyncMock(return_value=(0, None)))
    server = build_server()

    await server.launch_server()

    (arguments,) = create_config.call_args.args
    assert arguments.max_logprobs >= TOP_LOGPROBS
    assert arguments.logprobs_mode == "processed_logprobs"
    assert init_app_state.call_args.args[0] is engine, "HTTP requests must keep the plain engine"
    assert (await generate(server)).extra_fields["entropy"] > 0


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("sleep", ()),
        ("wake_up", ()),
        ("clear_kv_cache", ()),
        ("release_kv_cache", ()),
        ("resume_kv_cache", ()),
        ("collective_rpc", ("update_weights_from_ipc",)),
        ("wait_for_requests_to_drain", ()),
        ("abort_all_requests", ()),
        ("resume_generation", ()),
    ],
)
async def test_verls_other_uses_of_the_engine_are_unchanged(serve, method, arguments):
    ours, stock = serve(), serve(vLLMHttpServer)

    assert await getattr(ours, method)(*arguments) == await getattr(stock, method)(*arguments)

    assert stock.engine.engine_core.method_calls
    assert ours.engine.engine_core.method_calls == stock.engine.engine_core.method_calls


def test_registering_the_replica_replaces_verls(monkeypatch):
    monkeypatch.setattr(RolloutReplicaRegistry, "_registry", dict(RolloutReplicaRegistry._registry))
    assert get_rollout_replica_class("vllm") is vLLMReplica
    RolloutReplicaRegistry.register("vllm", lambda: EntropyReplica)
    assert get_rollout_replica_class("vllm") is EntropyReplica


async def test_replica_launches_our_server(model_config, monkeypatch):
    ours = replica(model_config)
    ours.workers = [mock.Mock(__ray_call__=mock.Mock(remote=mock.AsyncMock(return_value=("0" * 55 + "1", "0"))))]
    actor = mock.AsyncMock()
    actor.get_master_address.remote.return_value = ("127.0.0.1", 1, 2)
    actor.get_server_address.remote.return_value = ("127.0.0.1", 3)
    monkeypatch.setattr(ours.server_class, "_remote", lambda **arguments: actor)

    await ours.launch_servers()

    assert ours.server_class.__ray_actor_class__ is EntropyServer
    assert ours.server_handle is actor


async def test_server_works_as_ray_wraps_and_ships_it(model_config, serve):
    ours, stock = (replica(model_config, each).server_class.__ray_metadata__ for each in (EntropyReplica, vLLMReplica))
    shipped = ray.cloudpickle.loads(ray.cloudpickle.dumps(ours.modified_class))

    assert ours.method_meta.methods.keys() == stock.method_meta.methods.keys()
    assert (await generate(serve(shipped))).extra_fields["entropy"] > 0


@pytest.mark.parametrize("mode", ["raw_logits", "processed_logits"])
def test_logits_are_refused_before_any_server_starts(model_config, mode):
    with pytest.raises(UserError, match=f"logprobs_mode={mode}"):
        replica(model_config, logprobs_mode=mode)
