"""`contextpilot.serve.precision` in a training run."""

import pytest

from contextpilot.training.config import compose_train
from contextpilot.training.servers.verdict import sync_tolerance

BF16 = "contextpilot.serve.precision=bf16"
ACTOR_IN_FP32 = "actor_rollout_ref.actor.fsdp_config.mixed_precision.param_dtype=fp32"


@pytest.mark.parametrize(("overrides", "expected"), [([], "fp32"), ([BF16], "bf16")])
def test_the_ranks_and_the_server_compute_in_the_same_precision(overrides, expected):
    roles = compose_train(["device=cpu", *overrides]).actor_rollout_ref
    assert roles.rollout.engine_kwargs.embedded.precision == expected
    assert {role.fsdp_config.mixed_precision.param_dtype for role in (roles.actor, roles.ref)} == {expected}


@pytest.mark.parametrize(("overrides", "tolerance"), [([], 1e-3), ([BF16], 0.1), ([BF16, ACTOR_IN_FP32], 0.1)])
def test_the_sync_check_allows_for_rounding_on_either_side(overrides, tolerance):
    assert sync_tolerance(compose_train(["device=cpu", *overrides]).actor_rollout_ref) == tolerance
