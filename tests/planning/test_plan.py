import json
import logging
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import yaml
from omegaconf import OmegaConf
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.fsdp_memory import MODELS
from contextpilot.cli.main import main
from contextpilot.errors import UserError
from contextpilot.planning import plan as planning
from contextpilot.planning.changes import overridden
from contextpilot.planning.plan import check_fit, check_gpu_memory, make_plan
from contextpilot.planning.shape import ModelShape, read_shape
from contextpilot.settings.loading.compose import resolved
from contextpilot.training.config import compose_train

MODEL, ACTOR, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("model", "actor", "rollout"))
GPUS, GIB = "trainer.n_gpus_per_node", 2**30


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    found = {size: tmp_path_factory.mktemp(size) for size in ("8B", "14B")}
    for size, folder in found.items():
        (folder / "config.json").write_text(json.dumps(MODELS[f"Qwen3-{size}"]))
    return found


@pytest.fixture(scope="module")
def configured(folders):
    """Composes once, since that is the slow part."""
    base = resolved(compose_train([]))

    def configure(size, *overrides):
        pairs = [override.split("=") for override in (f"{MODEL}.path={folders[size]}", *overrides)]
        return overridden(base, {key: yaml.safe_load(value) for key, value in pairs})

    return configure


@pytest.fixture
def planned(configured):
    return lambda *arguments, gpu_gib=80: make_plan(configured(*arguments), gpu_gib)


@pytest.fixture
def warnings(monkeypatch, caplog):
    monkeypatch.setattr(planning, "logger", logging.getLogger("planning under test"))
    return caplog


def test_the_command_needs_no_heavy_import_and_exits_0_where_the_run_does_not_fit(folders):
    program = (
        "import sys; from contextpilot.cli.main import main; status = main(sys.argv[1:]);"
        "assert not {'torch', 'transformers', 'verl', 'ray'} & sys.modules.keys(); sys.exit(status)"
    )
    arguments = ["plan", "--json", f"{MODEL}.path={folders['14B']}", "recipe=qwen3-14b", f"{GPUS}=4"]
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True)
    plan = json.loads(done.stdout)
    assert plan["peak_gib"] == pytest.approx(80.7, rel=0.02)
    assert plan["host_gib"] == pytest.approx(236e9 / GIB, rel=0.01)
    assert plan["fits"] is False
    assert plan["basis"]["peak_gib"] == "computed" and plan["basis"]["step_minutes"] == "estimated"
    assert [change["description"] for change in plan["changes"]] == ["more GPUs", "LoRA", "shorter prompts"]


def test_both_speeds_are_estimated_whichever_is_chosen(folders, monkeypatch, capsys):
    monkeypatch.setenv("MODEL_PATH", str(folders["8B"]))

    def plan(*overrides):
        assert main(["plan", "--json", *overrides]) == 0
        return json.loads(capsys.readouterr().out)

    exact, fast, packed = plan(), plan("speed=fast"), plan("contextpilot.scoring.packed=true")
    minutes = {"exact": exact["step_minutes"], "fast": fast["step_minutes"]}
    assert exact["step_minutes_by_speed"] == fast["step_minutes_by_speed"] == minutes
    assert exact["basis"]["step_minutes_by_speed"] == "estimated"
    phases = ("old log-probs", "reference", "update")
    whole = exact["phase_seconds"]
    assert whole["old log-probs"] == pytest.approx(0.7 * 15 / 16 * whole["reference"], abs=1)
    assert [fast["phase_seconds"][name] for name in phases] == pytest.approx([0, 0, 0.7 * whole["update"]], abs=1)
    assert all(packed["phase_seconds"][name] < whole[name] for name in phases)


def test_the_lora_recipe_fits_one_gpu_with_no_warning(folders, monkeypatch, capsys):
    monkeypatch.setenv("MODEL_PATH", str(folders["8B"]))
    assert main(["plan", "recipe=qwen3-8b-lora"]) == 0
    printed = capsys.readouterr().out
    assert "0.09B of them trained, on 1 x 80 GiB" in printed
    assert "The run fits" in printed and "Warning" not in printed
    assert (printed.count("computed"), printed.count("estimated")) == (3, 5)


@pytest.mark.parametrize(("size", "gpus", "gpu_gib"), [("14B", 4, 80), ("14B", 1, 80), ("14B", 1, 40)])
def test_each_named_change_makes_the_run_fit(planned, size, gpus, gpu_gib):
    changes = planned(size, f"{GPUS}={gpus}", gpu_gib=gpu_gib).changes
    assert changes
    for change in changes:
        changed = planned(size, f"{GPUS}={gpus}", *change.overrides, gpu_gib=gpu_gib)
        assert changed.fits and changed.peak_gib == pytest.approx(change.peak_gib, abs=0.06)
        assert not any("would refuse" in warning or "weight sync" in warning for warning in changed.warnings)


def test_a_lora_sync_that_overflows_gets_a_warning(planned):
    def warns(size):
        return any("weight sync" in warning for warning in planned(size, f"{GPUS}=1", f"{MODEL}.lora_rank=32").warnings)

    assert warns("14B") and not warns("8B")


@pytest.mark.parametrize("override", [f"{ROLLOUT}.free_cache_engine=false", f"{ROLLOUT}.enable_sleep_mode=false"])
def test_a_vllm_that_cannot_sleep_gets_a_warning(planned, override):
    assert any("vLLM keeps its 48 GiB" in warning for warning in planned("8B", override).warnings)


def test_fits_counts_the_allowance_and_a_hopeless_run_gets_no_advice(planned):
    assert planned("8B", gpu_gib=40).fits and not planned("8B", gpu_gib=37).fits
    assert planned("14B", gpu_gib=6).changes == []


def test_settings_move_the_figures_that_they_should(planned):
    base, weights = planned("8B"), 8.19e9 * 4 / GIB
    assert (base.host_gib, base.checkpoint_gib) == pytest.approx((4 * weights, weights), rel=0.001)

    two_nodes = planned("8B", "trainer.nnodes=2", "trainer.total_training_steps=60")
    assert two_nodes.peak_gib == pytest.approx(base.peak_gib - 4 * weights / 16, abs=0.02)
    assert two_nodes.host_gib == pytest.approx(base.host_gib / 2, abs=0.02)
    assert two_nodes.run_hours == two_nodes.step_minutes == pytest.approx(base.step_minutes / 2, abs=0.3)

    resident = planned(
        "8B", f"{ACTOR}.fsdp_config.optimizer_offload=false", f"{ACTOR}.checkpoint.save_contents=[model,optimizer]"
    )
    assert resident.peak_gib == base.peak_gib
    assert (resident.host_gib, resident.checkpoint_gib) == pytest.approx((2 * weights, 3 * weights), rel=0.001)

    lora = planned("8B", f"{MODEL}.lora_rank=8", f"{MODEL}.target_modules=[q_proj]", "contextpilot.scoring.packed=true")
    assert lora.trained_parameters == 36 * 8 * (4096 + 4096)
    assert lora.host_gib == pytest.approx(weights + 8 * weights / 2, rel=0.01)  # No reference; eight sleeping vLLMs.
    assert lora.basis["peak_gib"] == "estimated"


def test_pack_tokens_limits_every_packed_pass_but_never_below_the_longest_row(planned):
    def plan(packed, budget, pack_tokens="null"):
        scoring = [f"contextpilot.scoring.{key}" for key in (f"packed={packed}", f"pack_tokens={pack_tokens}")]
        budgets = [f"{role}.log_prob_max_token_len_per_gpu={budget}" for role in (ROLLOUT, "actor_rollout_ref.ref")]
        return planned("8B", f"{ACTOR}.ppo_max_token_len_per_gpu={budget}", *budgets, *scoring)

    large, limited = plan(True, 400_000), plan(True, 400_000, pack_tokens=40_000)
    assert limited.micro_batch_tokens == 40_000
    assert limited.peak_gib == plan(True, 40_000, pack_tokens=40_000).peak_gib < large.peak_gib
    assert plan(True, 400_000, pack_tokens=1).micro_batch_tokens == 1.25 * 28_048
    assert plan(False, 400_000, pack_tokens=40_000).micro_batch_tokens == 400_000


def test_a_starved_kv_cache_is_reported_apart_from_the_fit(planned):
    starved = planned("14B", f"{ROLLOUT}.gpu_memory_utilization=0.6")
    assert starved.fits and starved.kv_cache_tokens == pytest.approx((48 - 27.5 - 3) * GIB / (160 * 1024), rel=0.01)
    assert ["The KV cache is tight" in warning for warning in starved.warnings] == [True]
    assert planned("14B", f"{ROLLOUT}.gpu_memory_utilization=0.85").warnings == []
    split = planned("14B", f"{ROLLOUT}.gpu_memory_utilization=0.6", f"{ROLLOUT}.tensor_model_parallel_size=2")
    assert split.kv_cache_tokens == pytest.approx((48 - 27.5 / 2 - 3) * GIB / (80 * 1024), rel=0.01)


@pytest.mark.parametrize("model_type", ["llama", "mistral", "qwen2", "qwen3"])
@pytest.mark.parametrize("targets", ["all-linear", ["v_proj", "mlp.up_proj"], r".*\.1\.self_attn\.[qk]_proj"])
def test_parameter_counts_are_those_of_transformers_and_peft(model_type, targets):
    fields = MODELS["two-layer"] | {"model_type": model_type, "tie_word_embeddings": model_type == "llama"}
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**fields))
        matrices = sum(weight.numel() for weight in model.parameters() if weight.ndim == 2)
        adapted = get_peft_model(model, LoraConfig(r=4, target_modules=targets, exclude_modules=["k_proj"]))
    shape = ModelShape(**fields)
    assert shape.parameters == matrices
    assert shape.adapter_parameters(4, targets, ["k_proj"]) == adapted.get_nb_trainable_parameters()[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "There is no config.json in .*Set MODEL_PATH"),
        ("{", "is not valid JSON"),
        ("[]", "has no model_type"),
        (json.dumps({"model_type": "qwen3_moe"}), "'qwen3_moe'.*only for the dense models"),
        (json.dumps(MODELS["two-layer"] | {"hidden_size": 0}), "hidden_size: Input should be greater than 0"),
        (json.dumps({"model_type": "llama"}), "num_hidden_layers: Field required"),
        (json.dumps(MODELS["two-layer"] | {"quantization_config": {"bits": 4}}), "quantized"),
    ],
)
def test_a_config_that_cannot_be_planned_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "config.json").write_text(content)
    with pytest.raises(UserError, match=message):
        read_shape(str(tmp_path), {})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([f"{GPUS}=0"], f"{GPUS}: Input should be greater than 0"),
        ([f"{ROLLOUT}.tensor_model_parallel_size=3"], "do not divide into replicas of 3"),
        ([f"{MODEL}.lora_rank=8", f"{MODEL}.target_modules=[query]"], "no module of a layer"),
        (["trainer.device=cpu"], "Only a run on GPUs"),
    ],
)
def test_settings_that_describe_no_run_on_gpus_are_named(planned, overrides, message):
    with pytest.raises(UserError, match=message):
        planned("8B", *overrides)


def test_preflight_refuses_only_what_no_row_length_could_save(configured, warnings):
    check_fit(configured("8B"), 80)
    assert warnings.text == ""
    check_fit(configured("14B", f"{GPUS}=4"), 80)
    assert "may run out of GPU memory" in warnings.text and f"more GPUs ({GPUS}=5)" in warnings.text
    with pytest.raises(UserError, match=r"would fit with more GPUs.*check_memory=false"):
        check_fit(configured("14B", f"{GPUS}=2"), 80)


def test_preflight_asks_the_gpu_unless_told_not_to_and_lets_an_unknown_model_pass(configured, monkeypatch, warnings):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=16 * GIB))
    config = OmegaConf.create(configured("8B"))
    with pytest.raises(UserError, match=r"a GPU has 16\.0"):
        check_gpu_memory(config)
    config.contextpilot.training.check_memory = False
    check_gpu_memory(config)
    check_fit(configured("8B", f"{MODEL}.path=/no/such/model"), 16)
    assert "GPU memory is not checked" in warnings.text
