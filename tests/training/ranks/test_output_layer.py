"""verl's fused kernel under FSDP2, on a model with an output layer of its own, as Qwen3-8B and 14B are."""

import copy
from types import MethodType

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from verl.models.transformers.dense_common import forward_with_torch_backend
from verl.utils import fsdp_utils

from contextpilot.training import patches
from tests.support.models import random_model


@pytest.fixture
def mesh(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", init_method=(tmp_path / "group").as_uri(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    torch.distributed.destroy_process_group()


def test_the_fused_pass_gives_the_plain_gradients(mesh):
    patches.keep_output_layer_in_root_group()
    plain, tokens = random_model(40), torch.arange(12)[None]
    sharded = copy.deepcopy(plain)
    assert not plain.config.tie_word_embeddings
    sharded.forward = MethodType(forward_with_torch_backend, sharded)
    fsdp_utils.apply_fsdp2(sharded, {"mesh": mesh, "reshard_after_forward": True}, {})

    sharded(tokens, return_dict=True, use_cache=False).log_probs[0, :-1].sum().backward()
    plain(tokens).logits[0, :-1].log_softmax(-1)[range(11), tokens[0, 1:]].sum().backward()
    gradients = {name: weight.grad.full_tensor() for name, weight in sharded.named_parameters()}
    expected = {name: weight.grad for name, weight in plain.named_parameters()}
    torch.testing.assert_close(gradients, expected, atol=1e-4, rtol=1e-4)
