"""The stored keys and values of every kind of run, against those that the release wrote."""

import json
from pathlib import Path

import pytest

from contextpilot import identity
from contextpilot.cli.main import main
from contextpilot.files import CONFIG_DIR
from contextpilot.identity import (
    EARLIER_VALUES,
    TASK_CHECKSUMS,
    TRAINING_ROWS,
    WORD_FALLBACK,
    differences,
    grading_identity,
    sft_identity,
)
from contextpilot.settings import Settings
from contextpilot.training.checkpoints.identity import continue_run, run_identity
from contextpilot.training.checkpoints.store import FORMAT, MANIFEST
from contextpilot.training.config import compose_sft, compose_train
from tests.support.openai_server import OpenAIServer, tool_call

RELEASED = Path(__file__).parent / "released"
MODEL, TASKS = RELEASED / "model", RELEASED / "tasks.jsonl"


def released(kind):
    return json.loads((RELEASED / "identities.json").read_text())[kind]


def stored_in(folder):
    return json.loads((folder / "run.json").read_text())["identity"]


def rl_config(folder, *overrides):
    inputs = (f"actor_rollout_ref.model.path='{MODEL}'", f"data.train_files='{TASKS}'", f"data.document_dir={folder}")
    # In the release's own folder, the same command would leave the recipe's `enable_thinking` out too.
    (checkpoint := folder / "global_step_1").mkdir(exist_ok=True)
    (checkpoint / MANIFEST).write_text(json.dumps({"format": FORMAT, "run": released("train")}))
    return compose_train(["device=cpu", f"paths.save_dir={folder}", *inputs, *overrides])


def check_against_release(then, now, unknown=()):
    """`unknown` are new keys whose value in a released run cannot be told."""
    now = json.loads(json.dumps(now))
    assert {key: now.get(key, "dropped") for key in then} == then
    assert now.keys() - then.keys() - EARLIER_VALUES.keys() == set(unknown)


def test_an_rl_run_keeps_its_stored_keys(tmp_path):
    check_against_release(
        released("train"),
        run_identity(rl_config(tmp_path)),
        ["contextpilot.judge.options", TRAINING_ROWS, TASK_CHECKSUMS],
    )


def test_a_released_rl_run_goes_on_without_the_word_fallback_and_a_new_one_with_it(tmp_path):
    saved = released("train")
    for _ in range(2):
        config = rl_config(tmp_path)
        now = continue_run(config, saved)
        assert differences(saved, now) == [] and config.contextpilot.documents.word_fallback is False
        saved = now

    config = rl_config(tmp_path)
    assert continue_run(config, run_identity(config))[WORD_FALLBACK] is True
    chosen_off = run_identity(rl_config(tmp_path, f"{WORD_FALLBACK}=false"))
    assert differences(chosen_off, continue_run(config, chosen_off)) == [f"{WORD_FALLBACK} (was false, is true)"]


def test_an_sft_run_keeps_its_stored_keys():
    config = compose_sft(["device=cpu", "contextpilot.warm_start.episode_batches=false"])
    check_against_release(released("sft"), sft_identity(config, MODEL, TASKS), [identity.TEMPLATE_ARGUMENTS])

    config.model.update(lora_rank=8, target_modules=["q_proj"])
    adapted = json.loads(json.dumps(sft_identity(config, MODEL, TASKS)))
    assert differences(released("sft"), adapted) == ["model.lora_rank (was 0, is 8)"]
    config.model.target_modules = ["v_proj"]
    assert differences(adapted, sft_identity(config, MODEL, TASKS)) == [
        'model.target_modules (was ["q_proj"], is ["v_proj"])'
    ]


def test_a_filter_an_evaluation_and_its_baseline_keep_their_stored_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with OpenAIServer(lambda request: tool_call("finish", answer="B")) as server, OpenAIServer() as judge:
        variables = {"POLICY_BASE_URL": server.url, "POLICY_MODEL": server.model, "TOKENIZER_PATH": MODEL}
        variables |= {"OPENAI_BASE_URL": judge.url, "OPENAI_MODEL": judge.model, "TRAIN_INDEX": TASKS}
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        assert main(["filter", "contextpilot.batch.results_dir=filter"]) == 0
        settings = ("batch.results_dir=evaluation", "agent.gating=false", "grader=exact")
        overrides = [f"contextpilot.{setting}" for setting in settings]
        assert main(["eval", str(RELEASED / "squad.json"), "--baseline", *overrides]) == 0
    for name in ("filter", "evaluation", "evaluation/baseline"):
        check_against_release(stored_in(RELEASED / name), stored_in(tmp_path / name))
        assert stored_in(tmp_path / name)[WORD_FALLBACK] is True


@pytest.mark.parametrize(
    ("key", "earlier", "other"),
    [
        ("contextpilot.agent.memory_layout", "first", "last"),
        ("contextpilot.limits.episode_tokens", None, 1000),
        (WORD_FALLBACK, False, True),
        (identity.CUSTOM_GRADER, None, "mine:grade"),
    ],
)
def test_a_run_that_lacks_a_key_had_its_earlier_value(key, earlier, other):
    assert differences({}, {key: earlier}) == differences({key: None}, {key: earlier}) == []
    assert differences({}, {key: other}) == [f"{key} (was {json.dumps(earlier)}, is {json.dumps(other)})"]
    assert differences({key: other}, {}) == [f"{key} (was {json.dumps(other)}, is {json.dumps(earlier)})"]


def test_a_custom_grader_counts_even_where_no_task_is_open():
    assert differences({}, grading_identity([], Settings())) == []
    assert len(differences({}, grading_identity([], Settings(grader="mine:grade")))) == 1


def test_a_run_that_named_our_template_as_released_goes_on_with_todays(tmp_path):
    as_released, today = RELEASED / "run/model/chat_template.jinja", CONFIG_DIR / "chat_template.jinja"
    (edited := tmp_path / "edited.jinja").write_text(today.read_text() + "{# mine #}")
    then, now, other = (
        run_identity(rl_config(tmp_path, f"contextpilot.template.file='{file}'"))
        for file in (as_released, today, edited)
    )
    assert differences(then, now) == []
    assert differences(then, other) == ["contextpilot.template.file"]


def test_kl_tokens_counts_only_in_a_run_with_a_kl_term(tmp_path):
    def kl_tokens(use_kl_loss):
        config = rl_config(tmp_path, "method=best_answers", f"actor_rollout_ref.actor.use_kl_loss={use_kl_loss}")
        return run_identity(config)["contextpilot.training.kl_tokens"]

    assert (kl_tokens(True), kl_tokens(False)) == ("uncredited", "all")
