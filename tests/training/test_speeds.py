"""The `speed` group, and the work that each run's settings allow it to leave out."""

import pytest

from contextpilot.checklist import Checklist
from contextpilot.errors import UserError
from contextpilot.packing.passes import Savings
from contextpilot.settings.loading.compose import read_settings
from contextpilot.training.config import compose_train
from contextpilot.training.preflight.run import preflight
from contextpilot.training.ranks.packing import choose_savings

ACTOR, CORRECTION = "actor_rollout_ref.actor", "algorithm.rollout_correction"
NO_KL = f"{ACTOR}.use_kl_loss=false"


def test_exact_is_the_default_and_an_override_beats_a_speed():
    assert compose_train(["speed=exact"]) == compose_train([])
    assert not compose_train(["speed=fast"]).actor_rollout_ref.actor.use_kl_loss
    assert compose_train(["speed=fast", f"{ACTOR}.use_kl_loss=true"]).actor_rollout_ref.actor.use_kl_loss


@pytest.mark.parametrize(
    ("overrides", "savings"),
    [
        ([], Savings(False, True, True, False)),
        ([NO_KL], Savings(True, True, True, False)),
        ([NO_KL, f"{ACTOR}.entropy_coeff=0.01"], Savings(False, True, True, False)),
        ([NO_KL, f"{ACTOR}.policy_loss.loss_mode=kl_cov"], Savings(False, False, True, False)),
        ([NO_KL, f"{ACTOR}.loss_agg_mode=seq-mean-token-sum-norm"], Savings(False, True, True, False)),
        ([f"{ACTOR}.ppo_epochs=2"], Savings(False, True, False, False)),
        ([NO_KL, f"{CORRECTION}.rollout_is=token"], Savings()),
        (["speed=fast"], Savings(True, True, True, True)),
        (["speed=fast", f"{ACTOR}.use_kl_loss=true"], Savings(True, True, True, True)),
        (["speed=fast", f"{CORRECTION}.bypass_mode=true"], Savings(silent_rows=True)),
        (["method=best_answers"], Savings(True, True, True, False, whole_queries=True)),
        (["method=best_answers", f"{CORRECTION}.rollout_is=token"], Savings(whole_queries=True)),
        (["method=best_answers", "speed=fast"], Savings(True, True, True, True, whole_queries=True)),
        (["method=best_answers", "speed=fast", NO_KL], Savings(True, True, True, True)),
    ],
)
def test_a_run_leaves_out_only_what_its_loss_does_not_need(overrides, savings):
    config = compose_train(overrides)
    assert choose_savings(config, read_settings(config).scoring) == savings


@pytest.mark.parametrize(
    ("override", "remedy"),
    [(f"{CORRECTION}.rollout_is=token", "speed=exact"), (f"{ACTOR}.ppo_epochs=2", "old_logprobs=pass")],
)
def test_fast_is_refused_beside_a_setting_that_needs_the_old_logprobs(override, remedy):
    def problems(speed):
        checks = Checklist()
        with pytest.raises(UserError) as refused:  # There is no model either.
            preflight(checks, compose_train(["device=cpu", f"speed={speed}", override]), only_check=False)
            checks.stop_on_problems()
        return str(refused.value)

    assert remedy in problems("fast") and remedy not in problems("exact")


@pytest.mark.parametrize(("method", "is_refused"), [("best_answers", True), ("best", False)])
def test_k1_is_refused_for_a_kl_term_that_must_spare_tokens(method, is_refused):
    checks, config = Checklist(), compose_train(["device=cpu", f"method={method}", f"{ACTOR}.kl_loss_type=k1"])
    with pytest.raises(UserError) as refused:  # There is no model either.
        preflight(checks, config, only_check=False)
        checks.stop_on_problems()
    assert ("can spare no token" in str(refused.value)) is is_refused
