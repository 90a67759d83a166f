"""No setting is silently ignored."""

import logging
import os

import pytest
from omegaconf import OmegaConf

from contextpilot.checklist import Checklist
from contextpilot.training.config import compose_sft, compose_train
from contextpilot.training.preflight.rules import check_train_rules
from contextpilot.training.preflight.settings import settle_settings
from contextpilot.training.preflight.unused import UNKNOWN, leaves, why_unused

ACTOR, REF, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("actor", "ref", "rollout"))


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("contextpilot"), "propagate", True)

    def check(config):
        checks = Checklist()
        settings = settle_settings(checks, config)
        if "actor_rollout_ref" in config:
            check_train_rules(config, settings, checks)
        checks.stop_on_problems()
        return caplog.messages

    return check


@pytest.mark.parametrize("compose", [compose_train, compose_sft])
def test_every_key_of_verl_is_classified(compose):
    config = compose([])
    keys = [key for key, _ in leaves(OmegaConf.to_container(config))]
    assert len(keys) > 200
    assert [key for key in keys if why_unused(config, key) == UNKNOWN] == []
    assert why_unused(config, "trainer.new_in_verl") == UNKNOWN


def test_each_change_without_effect_is_named_with_its_remedy_and_no_other_is(warnings):
    os.environ["GPU_MEMORY_UTILIZATION"] = "0.7"
    unused = {
        f"{ROLLOUT}.agent.default_agent_loop=tool_agent": "contextpilot.agent",
        f"{ACTOR}.clip_ratio=0.1": "clip_ratio_low",
        f"{ACTOR}.grad_clip=5": "optim.clip_grad",
        f"{ACTOR}.profiler.enable=true": "global_profiler.steps",
        "critic.optim.lr=1": "no critic",
        "contextpilot.serve.tensor_parallel=2": "`eval`",
        "contextpilot.rollout.late_forks=4": "branching=distinct",
        "+trainer.total_epoch=1": "--cfg job",
    }
    used = ["+rate=0.1", f"{ACTOR}.optim.lr=${{rate}}", f"{ACTOR}.policy_loss.loss_mode=sapo", f"{ACTOR}.tau_pos=2"]
    found = warnings(compose_train(["device=cpu", *unused, *used]))
    expected = unused | {"GPU_MEMORY_UTILIZATION": "name=vllm"}
    for override, remedy in expected.items():
        (warning,) = [each for each in found if override.lstrip("+").partition("=")[0] in each]
        assert remedy in warning
    assert len(found) == len(expected)


@pytest.mark.parametrize("method", ["best_answers", "grpo"])
def test_the_readers_recipe_sets_nothing_in_vain(warnings, method):
    assert warnings(compose_train(["recipe=reader", f"method={method}", "speed=fast"])) == []


@pytest.mark.parametrize(("compose", "remedy"), [(compose_train, "name=embedded"), (compose_sft, "param_dtype")])
def test_the_embedded_engines_precision_is_named_where_it_does_nothing(warnings, compose, remedy):
    (warning,) = warnings(compose(["contextpilot.serve.precision=bf16"]))
    assert "serve.precision has no effect" in warning and remedy in warning


def test_a_custom_recipe_of_sft_is_checked_too(warnings, tmp_path):
    (tmp_path / "sft/recipe").mkdir(parents=True)
    recipe = "# @package _global_\ndefaults: [quickstart, _self_]\ndata: {max_length: 9, train_batch_size: 4}\n"
    (tmp_path / "sft/recipe/mine.yaml").write_text(recipe)
    os.environ["CONTEXTPILOT_CONFIG_DIR"] = str(tmp_path)
    config = compose_sft(["recipe=mine", "data.custom_cls.path=pkg://contextpilot.training.sft_dataset"])
    (warning,) = warnings(config)
    assert "data.max_length has no effect" in warning
    assert (config.trainer.device, config.data.train_batch_size) == ("cpu", 4)
    assert config.data.custom_cls.path == "pkg://contextpilot.training.sft.dataset"


def test_distorted_settings_say_so(warnings):
    corrections = ["algorithm.rollout_correction={rollout_is:token,rollout_rs:token_k1}"]
    weights, rejection, precision = warnings(compose_train([*corrections, f"{REF}.fsdp_config.model_dtype=bf16"]))
    assert "rollout_is relies" in weights and "top-p and top-k truncation" in weights
    assert "rollout_rs relies" in rejection
    assert "rotary" in precision
