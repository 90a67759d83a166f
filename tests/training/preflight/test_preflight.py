"""All the problems of a run, in one list, before anything starts."""

import fcntl
import os
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from contextpilot.checklist import Checklist
from contextpilot.cli.main import main
from contextpilot.errors import Problems
from contextpilot.training import rl
from contextpilot.training.config import compose_train
from contextpilot.training.preflight.run import preflight
from tests.support.commands import run
from tests.support.openai_server import OpenAIServer, word_vectors
from tests.training.preflight.workable import row, write_rows, write_tasks

pytestmark = pytest.mark.usefixtures("workable_run")

IMPATIENT = ("contextpilot.retry.attempts=1",)
OPEN_ANSWER = {"reward_model": {"ground_truth": "Paris"}}


def numbered(output):
    """The listed problems, and the checks that were skipped."""
    problems = re.findall(r"^ *(\d+)\. (.*)$", output, re.M)
    assert [int(number) for number, _ in problems] == list(range(1, len(problems) + 1))
    assert f"contextpilot: {len(problems)} problems:" in output
    assert "Traceback" not in output
    return [problem for _, problem in problems], output.partition("Not checked yet: ")[2]


def assert_one_each(problems, *words):
    assert [sum(word in problem for problem in problems) for word in words] == [1] * len(words), problems
    assert len(problems) == len(words), problems


@pytest.fixture
def listed(capsys):
    def refuse(*overrides, command="train"):
        capsys.readouterr()
        assert main([command, "device=cpu", *overrides]) == 2
        return numbered(capsys.readouterr().err)

    return refuse


@pytest.fixture
def dead_port():
    """Ours, and refusing connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def only_check(command, *overrides, **variables):
    given = {name: os.environ[name] for name in ("MODEL_PATH", "TRAIN_FILE", "VAL_FILE", "TRAIN_BATCH_SIZE")}
    arguments = (sys.executable, "-m", "contextpilot", command, *overrides)
    return run(*arguments, cwd=".", check=False, PREFLIGHT_ONLY=1, **given | variables)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def test_preflight_only_lists_the_problems_of_every_kind(model, dead_port):
    shutil.copytree(model, "cut")
    os.truncate("cut/model.safetensors", 100_000)
    write_rows([row(0), row(1, document=" "), row(2, "word " * 30_000), row(3, answer="Paris"), row(4, answer="")])
    with OpenAIServer(key="right") as judge:
        result = only_check(
            *("train", *IMPATIENT, "trainer.n_gpus_per_node=1024", "actor_rollout_ref.actor.loss_agg_mode=none"),
            MODEL_PATH="cut",
            VAL_FILE="absent.parquet",
            MONITOR_DIR="tasks.jsonl/monitor",
            ROLLOUT_MAX_MODEL_LEN=50_000,
            WANDB_MODE="ofline",
            ES_HOST=f"http://127.0.0.1:{dead_port}",
            OPENAI_BASE_URL=judge.url,
            OPENAI_MODEL=judge.model,
            OPENAI_API_KEY="planted-key",
        )
    problems, skipped = numbered(result.stdout)
    assert result.returncode == 2
    assert_one_each(
        [problem for problem in problems if "needs vLLM" not in problem],
        *("cut off", "is 40960 tokens", "row 2: the document", "row 3: the question takes", "row 5: the answer"),
        *("absent.parquet", "MONITOR_DIR", "WANDB_MODE", "needs 1024 GPUs", "loss_agg_mode"),
        *(f":{dead_port}", "OPENAI_API_KEY"),
    )
    assert skipped.strip() == "the weights against config.json; the tasks against the batch size; the GPUs' memory."
    assert "planted-key" not in result.stdout
    assert not Path("runs").exists()


def test_preflight_only_says_what_it_checked_and_leaves_a_running_runs_folder_alone():
    write_tasks(**OPEN_ANSWER)
    Path("saved/.saving").mkdir(parents=True)
    with OpenAIServer() as judge, open("saved/.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before = contents(".")
        result = only_check(
            "train", "device=cpu", SAVE_DIR="saved", OPENAI_BASE_URL=judge.url, OPENAI_MODEL=judge.model
        )
    assert result.returncode == 0, result.stdout
    checked = result.stdout.partition("Checked:")[2]
    for subject in ("weight files", "chat template", "every row of", "SAVE_DIR", "the judge", "verl's own validation"):
        assert subject in checked
    assert "nothing is launched" in checked
    assert judge.requests
    assert contents(".") == before


def test_preflight_only_of_a_new_model_leaves_the_one_in_the_runs_folder():
    assert main(["data", "synth", ".", "agent=tiny", "contextpilot.synth.train_tasks=2"]) == 0
    Path("saved/sft/initial").mkdir(parents=True)
    Path("saved/sft/initial/config.json").write_text("{}")
    before = contents(".")
    result = only_check("sft", "recipe=quickstart", MODEL_PATH="", TRAIN_FILE="train.parquet", SAVE_DIR="saved")
    assert result.returncode == 0, result.stdout
    assert "making the new model" in result.stdout
    assert "verl's own validation" in result.stdout
    assert contents(".") == before


def test_preflight_only_of_a_cluster_run_looks_for_the_cluster_and_not_for_local_gpus():
    result = only_check("train", "contextpilot.search.backend=embedded", NNODES=2, RAY_ADDRESS="local")
    assert result.returncode == 2
    assert "this run joins a cluster" in result.stdout
    assert "GPUS_PER_NODE" not in result.stdout


def test_a_damaged_checkpoint_is_listed_and_left_alone(listed):
    Path("saved/global_step_3/actor").mkdir(parents=True)
    Path("saved/global_step_3/actor/fsdp_config.json").write_text('{"world_size": 1}')
    os.environ.update(SAVE_DIR="saved", VAL_FILE="absent.parquet")
    before = contents("saved/global_step_3")
    assert_one_each(listed()[0], "absent.parquet", "global_step_3 is not whole")
    assert contents("saved/global_step_3") == before


def test_a_launch_lists_its_problems_and_names_what_they_kept_it_from(listed):
    os.environ.update(MODEL_PATH="/no/model", SAVE_DIR="tasks.jsonl/saved", TOTAL_EPOCHS="0")
    write_tasks(**OPEN_ANSWER)
    problems, skipped = listed("algorithm.adv_estimator=gae", "contextpilot.agent.stubs_file=absent.yaml")
    assert_one_each(problems, "/no/model", "SAVE_DIR", "TOTAL_EPOCHS", "GRADER=exact", "gae", "absent.yaml")
    assert "chat template" in skipped
    assert "the questions against the token limits" in skipped


def test_sft_lists_its_problems(listed):
    os.environ.update(MODEL_PATH="/no/model", NNODES="2")
    write_tasks(document_content=" ")
    problems, _ = listed("optim.lr=fast", command="sft")
    assert_one_each(problems, "/no/model", "NNODES", "row 2: the document", "optim.lr", "scripted teacher")


def test_every_misspelt_override_unreadable_variable_and_invalid_setting_is_listed(listed):
    os.environ.update(N_ROLLOUT="eight", SAVE_FREQ="often", ROLLOUT_TOP_P="2", ES_HOST="http://me:planted@host")
    problems, skipped = listed("trainer.total_epoch=1", "data.sed=1", "contextpilot.rollout.credit=all")
    assert_one_each(
        problems, "N_ROLLOUT", "SAVE_FREQ", "ROLLOUT_TOP_P", "ES_HOST", "total_epochs?", "data.seed?", "'subtree'"
    )
    assert "everything but the settings" in skipped
    assert "planted" not in str(problems)


def test_an_invalid_setting_skips_only_the_checks_that_read_its_section():
    os.environ["VAL_FILE"] = "absent.parquet"
    config = compose_train(["device=cpu", "contextpilot.template.file=absent.jinja"])
    for key, value in {"limits.turn_tokens": "many", "sampling.top_p": 2, "judge.timeout": 0, "limit": 1}.items():
        OmegaConf.update(config, f"contextpilot.{key}", value, force_add=True)
    with pytest.raises(Problems) as found:
        rl.train(config)
    assert_one_each(
        found.value.problems, "turn_tokens", "top_p", "timeout", "no setting", "absent.parquet", "absent.jinja"
    )
    assert {"the model's window", "the temperature", "the judge"} <= set(found.value.skipped)


def test_a_long_run_of_questions_that_do_not_fit_is_counted(listed):
    write_rows([row(number, "word " * (1 if number == 1 else 3000)) for number in range(26)])
    problems, _ = listed("data.max_prompt_length=4000")
    assert [int(re.search(r"row (\d+)", problem)[1]) for problem in problems[:-1]] == [1, *range(3, 12)]
    assert problems[-1] == "Questions that are too long: 15 more."


def test_the_quick_check_of_the_questions_refuses_the_rows_that_the_full_one_does():
    def found(only_check):
        checks = Checklist()
        preflight(checks, compose_train(["device=cpu", "agent=small", *limits]), only_check=only_check)
        with pytest.raises(Problems) as refusal:
            checks.stop_on_problems()
        return refusal.value.problems

    limits = ["data.max_prompt_length=1500"]
    texts = ("word ", "<|im_end|>", "</external_note>", "模型", '"\n')
    write_rows([row(f"{text}{count}", text * count) for text in texts for count in (1, 30, 100, 300, 1000)])
    assert found(only_check=False) == found(only_check=True)
    assert 1 < len(found(only_check=False)) <= 11


def test_a_launch_finds_dead_services_and_a_wrong_model_name(listed, dead_port):
    write_tasks(**OPEN_ANSWER)
    with OpenAIServer() as judge, OpenAIServer(word_vectors, key="right") as embedder:
        os.environ.update(OPENAI_BASE_URL=judge.url, OPENAI_MODEL="misspelt", ES_HOST=f"127.0.0.1:{dead_port}")
        embeddings = f"contextpilot.embeddings={{base_url:'{embedder.url}',model:{embedder.model}}}"
        problems, skipped = listed(*IMPATIENT, embeddings)
    assert_one_each(problems, "misspelt", f":{dead_port}", "EMBEDDINGS_API_KEY")
    assert not skipped


@pytest.mark.parametrize(
    ("second_row", "variables", "asked"),
    [
        ({}, {}, False),
        (OPEN_ANSWER, {}, True),
        (OPEN_ANSWER, {"CONTEXTPILOT_GRADER": "exact"}, False),
        (OPEN_ANSWER, {"NNODES": "2"}, False),
        ({}, {"VAL_FILE": "absent.parquet"}, True),
    ],
    ids=["letters", "an open answer", "exact match", "a cluster", "unread rows"],
)
def test_when_the_judge_is_asked(second_row, variables, asked):
    write_tasks(**second_row)
    with OpenAIServer() as judge:
        os.environ.update(variables, OPENAI_BASE_URL=judge.url, OPENAI_MODEL=judge.model)
        preflight(Checklist(), compose_train(["device=cpu"]), only_check=False)
    assert bool(judge.requests) == asked


def test_the_files_that_workers_open_get_absolute_paths(tmp_path):
    Path("compressor").mkdir()
    given = {"judge.prompt_file": "judge.txt", "search.ca_cert": "ca.pem", "compression.model": "compressor"}
    overrides = ["device=cpu", "trainer.nnodes=2", "contextpilot.compression.backend=llmlingua"]
    config = compose_train([*overrides, *(f"contextpilot.{key}={name}" for key, name in given.items())])
    preflight(Checklist(), config, only_check=False)
    assert [OmegaConf.select(config.contextpilot, key) for key in given] == [str(tmp_path / n) for n in given.values()]

    config = compose_train([*overrides, "contextpilot.compression.model=someone/model"])
    assert preflight(Checklist(), config, only_check=False).settings.compression.model == "someone/model"


def test_each_function_of_ones_own_is_imported_and_its_form_checked(listed):
    own = "tests.support.own_strategies"
    problems, _ = listed(
        f"contextpilot.grader={own}:nothing",
        "contextpilot.rollout.branching=nowhere:score",
        f"contextpilot.rollout.credit={own}:no_score",
    )
    assert_one_each(problems, "`async def nothing(task, answer)`", "PYTHONPATH", "`def no_score(tree, segments)`")
    problems, _ = listed(f"contextpilot.grader={own}:absent", f"contextpilot.rollout.credit={own}:always")
    assert_one_each(problems, "has no attribute absent", "`def always(tree, segments)`")
