"""The private names of verl that the plugin relies on, and that verl itself is as PyPI ships it."""

import base64
import hashlib
import importlib.metadata
import inspect
import pickle
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import transfer_queue as tq
from omegaconf import OmegaConf
from verl.trainer.ppo.v1 import PPOTrainerSync
from verl.trainer.sft_trainer import SFTTrainer
from verl.workers.engine import FSDPEngineWithLMHead
from verl.workers.rollout import base
from verl.workers.rollout.replica import RolloutReplica, RolloutReplicaRegistry, get_rollout_replica_class

from contextpilot.training import patches
from contextpilot.training.checkpoints.trainer import ResumingTrainer
from contextpilot.training.cluster.placement import QUEUE_ACTOR
from contextpilot.training.cpu.server import EmbeddedReplica, WeightSender
from contextpilot.training.dataset import TaskDataset
from contextpilot.training.sft.trainer import WarmStartTrainer
from contextpilot.training.trainer import Trainer
from tests.support.commands import run

OVERRIDES = {
    "_validate": ("fit", []),
    "_compute_metrics": ("fit", ["batch", "metrics", "timing_raw", "global_steps", "epoch"]),
    "_step_once": ("step", ["metrics", "timing_raw", "sample_batch_size"]),
    "_init_resource_pool_mgr": ("_setup", []),
    "_load_checkpoint": ("_setup", []),
    "_save_checkpoint": ("fit", []),
    "_balance_batch": ("_step_once", ["batch", "metrics"]),
    "_compute_old_log_prob": ("_step_once", ["batch", "metrics"]),
    "_compute_ref_log_prob": ("_step_once", ["batch", "metrics"]),
    "_compute_advantage": ("_step_once", ["batch", "metrics"]),
    "_update_actor": ("_step_once", ["batch", "metrics"]),
}


def required_parameters(function):
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return [parameter.name for parameter in parameters if parameter.default is parameter.empty]


def test_no_file_of_verl_is_patched():
    verl = importlib.metadata.distribution("verl")
    hashed = [file for file in verl.files if file.hash]
    assert (verl.version, len(hashed) > 100) == ("0.9.1", True)
    for file in hashed:
        digest = base64.urlsafe_b64encode(hashlib.sha256(file.read_binary()).digest()).rstrip(b"=")
        assert digest.decode() == file.hash.value, file


def test_every_private_override_is_listed_here():
    names = {*vars(Trainer), *vars(ResumingTrainer)} - {"_abc_impl"}
    assert {name for name in names if name[0] == "_" and name[1] != "_"} == set(OVERRIDES)


@pytest.mark.parametrize("name", OVERRIDES)
def test_verl_calls_the_override_with_these_arguments(name):
    caller, parameters = OVERRIDES[name]
    assert f"self.{name}(" in inspect.getsource(getattr(PPOTrainerSync, caller))
    assert required_parameters(getattr(PPOTrainerSync, name)) == required_parameters(getattr(Trainer, name))
    assert required_parameters(getattr(Trainer, name)) == parameters


def test_a_sync_step_fetches_one_batch_and_the_fetch_runs_on_into_the_next_epoch():
    epochs = iter([["a", "b"], ["c"]])

    class Loader:
        def __iter__(self):
            return ({"raw_prompt": np.array([name], dtype=object)} for name in next(epochs))

    data = OmegaConf.create({"data": {"train_batch_size": 1}})
    trainer = SimpleNamespace(train_dataloader=Loader(), train_dataloader_it=None, config=data, global_steps=1)
    trainer._fetch_one_gen_batch = partial(PPOTrainerSync._fetch_one_gen_batch, trainer)
    assert [PPOTrainerSync._next_train_batch(trainer)["raw_prompt"][0] for _ in range(3)] == ["a", "b", "c"]


def test_the_queue_has_one_name_in_a_whole_cluster():
    assert f'name="{QUEUE_ACTOR["name"]}", namespace="{QUEUE_ACTOR["namespace"]}"' in inspect.getsource(tq.init)


def test_validation_samples_reach_verls_table():
    logged = []
    trainer = SimpleNamespace(
        config=OmegaConf.create({"trainer": {"log_val_generations": 1, "logger": ["wandb"]}}),
        validation_generations_logger=SimpleNamespace(log=lambda *arguments: logged.append(arguments[1:])),
        global_steps=3,
    )
    PPOTrainerSync._maybe_log_val_generations(trainer, ["question"], ["answer"], [1.0])
    assert logged == [([("question", "answer", 1.0)], 3)]


def test_verl_makes_its_tracker_before_the_hooks_in_which_ours_joins_it():
    source = inspect.getsource(PPOTrainerSync.fit)
    parts = ("self.logger = Tracking(", "self.on_validate_begin()", "self.logger.log(", "self.on_train_begin()")
    places = [*map(source.index, parts), source.rindex("self.logger.log(")]
    assert places == sorted(places)


def test_a_replica_is_found_through_its_private_handle_and_address():
    replica = SimpleNamespace(_server_handle="handle", _server_address="address")
    assert RolloutReplica.server_handle.fget(replica) == "handle"
    assert RolloutReplica.server_address.fget(replica) == "address"


def test_verl_finds_our_replica_and_weight_sender(monkeypatch):
    monkeypatch.setattr(base, "_ROLLOUT_REGISTRY", dict(base._ROLLOUT_REGISTRY))
    monkeypatch.setattr(RolloutReplicaRegistry, "_registry", dict(RolloutReplicaRegistry._registry))
    patches.use_our_weight_senders()
    patches.use_our_replicas("embedded")
    assert (base.get_rollout_class("embedded"), get_rollout_replica_class("embedded")) == (
        WeightSender,
        EmbeddedReplica,
    )


def test_verl_sends_a_merged_adapter_through_the_method_that_we_override():
    assert "return self._merged_lora_per_tensor_param(), None" in inspect.getsource(
        FSDPEngineWithLMHead.get_per_tensor_param
    )


def test_our_hook_after_sampling_stops_the_profiler_as_verls_does():
    stop = "if self.curr_step_profile:\n            self._stop_rollout_profiling()"
    assert all(stop in inspect.getsource(trainer.on_sample_end) for trainer in (PPOTrainerSync, Trainer))


def test_the_trainers_docstring_lists_its_hooks():
    hooks = {name for name in vars(Trainer) if hasattr(PPOTrainerSync, name) and not name.startswith(("__", "_abc"))}
    assert hooks <= set(Trainer.__doc__.split())


def test_the_fsdp_builder_pins_memory_for_a_forward_only_model():
    source = inspect.getsource(FSDPEngineWithLMHead._build_fsdp_module)
    assert required_parameters(FSDPEngineWithLMHead._build_fsdp_module) == ["module"]
    assert "self.engine_config.forward_only" in source
    assert "pin_memory=True" in source


def test_verls_sft_trainer_iterates_the_loader_that_we_build():
    assert {name for name in vars(WarmStartTrainer) if hasattr(SFTTrainer, name) and "__" not in name} == {
        "_build_dataloader"
    }
    start = inspect.getsource(SFTTrainer.__init__)
    assert start.index("_build_dataloader()") < start.index("_init_engine()") < start.index("_build_ckpt_handler()")
    assert "self.train_sampler.set_epoch(epoch=epoch)" in inspect.getsource(SFTTrainer.fit)


def test_the_plugin_leaves_other_verl_runs_alone(tmp_path):
    probe = "import sys, contextpilot.training.plugin; print('verl' in sys.modules or 'torch' in sys.modules)"
    assert run(sys.executable, "-c", probe, cwd=tmp_path, VERL_PLATFORM="").stdout.strip() == "False"
    assert importlib.metadata.entry_points(group="verl.plugins")["contextpilot"].value == "contextpilot.training.plugin"


def test_a_dataset_row_carries_a_reference_not_the_document(tmp_path, tasks):
    row = TaskDataset(str(tasks / "val.parquet"), SimpleNamespace(document_dir=str(tmp_path)))[0]
    assert len(pickle.dumps(row)) < 1000 < 8000 < len(row["task"][0].document.read())
