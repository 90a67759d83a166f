import os
import re
import sys

import pytest
import yaml
from omegaconf import OmegaConf

from contextpilot.checklist import Checklist
from contextpilot.cli.main import main
from contextpilot.clients.keys import KEY_VARIABLES
from contextpilot.files import CONFIG_DIR
from contextpilot.settings.loading import environment
from contextpilot.settings.loading.compose import freeze
from contextpilot.training.config import TWIN_KEYS, compose_sft, compose_train
from contextpilot.training.preflight import rules
from contextpilot.training.preflight.settings import settle_settings
from docs.update_settings import PAGE, updated_page
from tests.support.commands import ROOT, recipe, run

ACTOR, ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
METHOD_DEFAULTS = {
    "trainer.n_gpus_per_node": 8,
    "trainer.total_training_steps": 128,
    "trainer.total_epochs": 5,
    "trainer.save_freq": 8,
    "trainer.test_freq": 8,
    "trainer.val_before_train": True,
    "trainer.max_actor_ckpt_to_keep": 1,
    "data.train_batch_size": 16,
    "data.train_files": "data/rl_data/longbench_v2_transformed_rl/data/train-00000-of-00001.parquet",
    f"{ACTOR}.optim.lr": 1e-6,
    f"{ACTOR}.kl_loss_coef": 0.001,
    f"{ACTOR}.kl_loss_type": "low_var_kl",
    f"{ACTOR}.loss_agg_mode": "seq-mean-token-mean",
    f"{ACTOR}.checkpoint.save_contents": ["model", "extra"],
    f"{ROLLOUT}.name": "vllm",
    f"{ROLLOUT}.n": 8,
    f"{ROLLOUT}.temperature": 0.7,
    f"{ROLLOUT}.top_p": 0.8,
    f"{ROLLOUT}.top_k": 20,
    f"{ROLLOUT}.max_model_len": 40960,
    f"{ROLLOUT}.tensor_model_parallel_size": 1,
    "contextpilot.limits.turns": 100,
    "contextpilot.limits.turn_tokens": 2048,
    "contextpilot.limits.cleanup_tokens": 24000,
    "contextpilot.limits.stop_tokens": 26000,
    "contextpilot.rollout.row_budget": 128,
    "contextpilot.training.optimizer_steps": 16,
}


def apply_rules(check, config):
    checks = Checklist()
    check(config, settle_settings(checks, config), checks)
    checks.stop_on_problems()


@pytest.fixture
def shown(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def show(*overrides):
        assert main(["train", *overrides, "--cfg", "job", "--resolve"]) == 0
        return OmegaConf.create(yaml.safe_load(capsys.readouterr().out))

    return show


@pytest.mark.parametrize("suffix", ["", "_longbenchv2"])
@pytest.mark.parametrize("model", ["qwen3-8b", "qwen3-14b"])
def test_a_recipe_prints_the_methods_defaults_with_no_gpu_or_data_and_no_key(tmp_path, model, suffix):
    (tmp_path / "keys.env").write_text("ES_PASS=secret-1\n")
    output = recipe(
        *("--cfg", "job", "--resolve", "+ray_kwargs.ray_init.runtime_env.env_vars.HF_TOKEN=secret-2"),
        name=f"run_{model}{suffix}.sh",
        cwd=tmp_path,
        ENV_FILE="keys.env",
        OPENAI_API_KEY="secret-3",
    ).stdout
    config = OmegaConf.create(yaml.safe_load(output))
    expected = METHOD_DEFAULTS | {f"{ROLLOUT}.gpu_memory_utilization": 0.85 if model == "qwen3-14b" else 0.6}
    assert {key: OmegaConf.select(config, key) for key in expected} == expected
    assert config.trainer.default_local_dir == f"runs/contextpilot_longbenchv2/checkpoints/{model}"
    assert "secret-" not in output
    assert "${" not in output
    assert [path.name for path in tmp_path.iterdir()] == ["keys.env"]


def test_the_command_line_beats_the_environment_which_beats_the_env_file_which_beats_the_recipe(shown, tmp_path):
    (tmp_path / ".env").write_text("N_ROLLOUT=2\nexport SAVE_FREQ=2 # often\r\nTEST_FREQ='2'\n")
    del os.environ["ENV_FILE"]
    os.environ.update(N_ROLLOUT="3", SAVE_FREQ="3", TOTAL_EPOCHS="")
    config = shown(f"{ROLLOUT}.n=4")
    assert (config.actor_rollout_ref.rollout.n, config.contextpilot.rollout.initial) == (4, 4)
    assert (config.trainer.save_freq, config.trainer.test_freq, config.trainer.total_epochs) == (3, 2, 5)


def test_every_variable_sets_its_key():
    texts = {"text": "exact", "a whole number": "3", "a number": "0.5", "true or false": "False"}
    values = {"text": "exact", "a whole number": 3, "a number": 0.5, "true or false": False}
    for name, (_, kind) in environment.TRAIN.items():
        os.environ[name] = texts.get(kind.description, "[a, b]")
    config = compose_train([])
    for name, (key, kind) in environment.TRAIN.items():
        assert OmegaConf.select(config, key) == values.get(kind.description, ["a", "b"]), name
    for theirs, ours in TWIN_KEYS.items():
        assert OmegaConf.select(config, theirs) == OmegaConf.select(config, ours)


def test_every_variable_is_in_the_example_file():
    assert {*environment.TRAIN, *KEY_VARIABLES} <= set(
        re.findall(r"^# ?(\w+)=", (ROOT / ".env.example").read_text(), re.M)
    )


def test_train_index_stands_in_for_an_unset_train_file(shown):
    os.environ["TRAIN_INDEX"] = "index.parquet"
    assert shown().data.train_files == "index.parquet"
    os.environ["TRAIN_FILE"] = "file.parquet"
    assert shown().data.train_files == "file.parquet"


@pytest.mark.parametrize("text", ["/a b/c,d=e", "/x/${oc.env:HOME}/y", "/模型/'q'", r"/a\${b}", "123"])
def test_a_path_from_the_environment_stays_text(text):
    os.environ["MODEL_PATH"] = text
    config = compose_train([])
    freeze(config)
    assert config.actor_rollout_ref.model.path == text


def test_flags_and_overrides_come_in_any_order(capsys):
    assert main(["train", "trainer.save_freq=1", "--cfg", "job", "trainer.test_freq=2", "--resolve", "device=cpu"]) == 0
    trainer = yaml.safe_load(capsys.readouterr().out)["trainer"]
    assert (trainer["save_freq"], trainer["test_freq"], trainer["device"]) == (1, 2, "cpu")


def test_verls_own_keys_for_the_device_and_the_template_work(shown):
    config = shown("trainer.device=cpu", "+data.apply_chat_template_kwargs.enable_thinking=false")
    assert config.actor_rollout_ref.rollout.name == "embedded"
    assert config.contextpilot.template.arguments == {"enable_thinking": False}


@pytest.mark.parametrize(
    ("command", "compose", "check"),
    [("train", compose_train, rules.check_train_rules), ("sft", compose_sft, rules.check_sft_rules)],
)
def test_every_shipped_recipe_passes_the_rules(caplog, command, compose, check):
    names = [path.stem for path in (CONFIG_DIR / command / "recipe").iterdir()]
    assert {"quickstart", "qwen3-8b", "qwen3-8b-lora"} <= set(names)
    for name in names:
        config = compose([f"recipe={name}"])
        apply_rules(check, config)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("overrides", "remedy"),
    [
        ([], "ROLLOUT_TOP_P=1 ROLLOUT_TOP_K=-1"),
        ([f"{ROLLOUT}.top_p=1"], "ROLLOUT_TOP_P=1 ROLLOUT_TOP_K=-1"),
        ([f"{ROLLOUT}.top_p=1", f"{ROLLOUT}.top_k=-1"], None),
        ([f"{ROLLOUT}.logprobs_mode=raw_logprobs"], "ROLLOUT_TEMPERATURE=1"),
        ([f"{ROLLOUT}.logprobs_mode=raw_logprobs", f"{ROLLOUT}.temperature=1"], None),
    ],
)
def test_the_samplers_logprobs_as_the_old_ones_bring_a_warning_where_they_differ(caplog, overrides, remedy):
    config = compose_train(["algorithm.rollout_correction.bypass_mode=true", *overrides])
    apply_rules(rules.check_train_rules, config)
    assert [remedy in message for message in caplog.messages] == [True] * bool(remedy)


def test_the_entry_script_prints_settings_without_loading_torch(tmp_path):
    output = run(sys.executable, "-X", "importtime", ROOT / "train" / "rl.py", "--cfg", "job", cwd=tmp_path).stdout
    assert "experiment_name: qwen3-8b" in output
    assert re.search(r"\| +hydra$", output, re.M)
    assert not re.search(r"\| +(torch|verl|ray)$", output, re.M)


def test_the_manual_lists_every_setting_with_its_default():
    assert PAGE.read_text() == updated_page(), "Run: python docs/update_settings.py"
    assert "| `limits.turns`, `MAX_ASSISTANT_TURNS` | `100` | Sampled turns in an episode. |" in PAGE.read_text()
    assert "| None |" not in PAGE.read_text()
