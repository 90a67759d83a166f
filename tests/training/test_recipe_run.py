"""The real verl trainer, launched through the GPU recipe's own script with overrides for the device and sizes."""

import json
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.speed.workload import token_counts
from contextpilot.grading.exact import matches_exactly
from contextpilot.rendering.loading import CHATML_TEMPLATE_FILE
from contextpilot.training.checkpoints.store import read_manifest
from tests.support.commands import files_holding, logged_steps, processes_in, recipe, saved_trees
from tests.support.openai_server import OpenAIServer, error, flaky, honest_judge, judged_case
from tests.support.search_server import shared_server
from tests.support.trees import build_row
from tests.support.wandb_log import launches

SECRET = "sk-never-shown-1234"
TEMPERATURE = 1.3  # High, so that the rollouts of a query differ.
SMALL = (
    "device=cpu",
    "agent=tiny",
    "contextpilot.training.saved_trees=null",
    "contextpilot.rollout.segments_per_rollout=4",
    "actor_rollout_ref.actor.ppo_max_token_len_per_gpu=2048",
)


@pytest.fixture(scope="module")
def judge():
    with OpenAIServer(flaky(honest_judge, 0.2, [error(500, f"Broke on the key {SECRET}.")]), key=SECRET) as server:
        yield server


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tasks, warm_model, judge):
    folder = tmp_path_factory.mktemp("run") / "a folder, with spaces"
    folder.mkdir()
    search = shared_server()
    process = recipe(
        *SMALL,
        "contextpilot.training.optimizer_steps=5",
        "actor_rollout_ref.actor.optim.lr=2e-4",
        "data.train_max_samples=8",
        "data.shuffle=false",
        "algorithm.rollout_correction.rollout_is=token",
        f"+ray_kwargs.ray_init.runtime_env.env_vars.HF_TOKEN={SECRET}",
        cwd=folder,
        MODEL_PATH=warm_model,
        DATA_DIR=tasks,
        SAVE_DIR="saved",
        MONITOR_DIR=folder / "watched",
        TRAIN_BATCH_SIZE=4,
        N_ROLLOUT=4,
        TOTAL_EPOCHS=1,
        CONTEXTPILOT_SNAPSHOT_BUDGET=36,
        CONTEXTPILOT_AUTO_DELETE_TOKEN_LIMIT=190,
        CONTEXTPILOT_GRADER="auto",
        OPENAI_BASE_URL=judge.url,
        OPENAI_MODEL=judge.model,
        OPENAI_API_KEY=SECRET,
        ES_PORT=search.port,
        ES_INDEX_NAME="recipe-run",
        ES_API_KEY=SECRET,
        ROLLOUT_TEMPERATURE=TEMPERATURE,
        # With neither cut, the sampler and the trainer describe the same distribution.
        ROLLOUT_TOP_P=1,
        ROLLOUT_TOP_K=-1,
    )
    monitor = folder / "watched"
    return SimpleNamespace(
        output=process.stdout,
        indexes=search.indexes("recipe-run"),
        left=processes_in(folder),
        saved=folder / "saved",
        monitor=monitor,
        steps=logged_steps(monitor),
        trees=saved_trees(monitor / "trajectories"),
    )


def test_the_epoch_ends_the_run_with_the_fixed_number_of_optimizer_steps(trained):
    assert [step["step"] for step in trained.steps] == [1, 2]
    assert [step["actor/optimizer_steps"] for step in trained.steps] == [5, 5]
    assert len(trained.trees) == 8


def test_the_trainers_logprobs_equal_the_samplers_across_edits_cleanup_and_branches(trained):
    # The second step holds only if the server took the new weights.
    assert all(0 < step["rollout/logprob_gap_max"] < 1e-3 for step in trained.steps)
    histories = [tree.path(segment.node)[:-1] for tree in trained.trees for segment in tree.segments]
    earlier_turns = [node for history in histories for node in history]
    assert any(node.inserted for node in earlier_turns)
    assert any(
        node.message.calls[0].name == "deleteContext" and not (node.inserted or node.tool_error)
        for node in earlier_turns
    )
    assert any(
        tree.episodes[(first := tree.nodes[segment.first_node]).episode].resamples is not None
        and not first.starts_segment
        for tree in trained.trees
        for segment in tree.segments
    )


def test_saved_trees_replay_to_the_logprobs_that_were_sampled(trained, warm_model):
    model = AutoModelForCausalLM.from_pretrained(warm_model)
    gaps = {1: [], 2: []}
    for tree in trained.trees:
        for segment in tree.segments:
            row = build_row(tree, segment.first_node, segment.node)
            with torch.no_grad():
                logits = model(torch.tensor([row.prompt + row.response])).logits[0, len(row.prompt) - 1 : -1]
            logprobs = (logits / TEMPERATURE).log_softmax(-1)[range(len(row.response)), row.response]
            gaps[tree.step].append(((logprobs - torch.tensor(row.logprobs)).abs() * torch.tensor(row.mask)).max())
    assert max(gaps[1]) < 1e-3 < max(gaps[2])


def test_the_trainer_gets_the_trees_rows_and_credit(trained):
    for step in trained.steps:
        trees = [tree for tree in trained.trees if tree.step == step["step"]]
        segments = [segment for tree in trees for segment in tree.segments]
        sizes = [sum(build_row(tree, s.first_node, s.node).mask) for tree in trees for s in tree.segments]
        by_token = sum(size * segment.advantage for size, segment in zip(sizes, segments, strict=True)) / sum(sizes)
        assert all(len(tree.segments) <= 36 for tree in trees)
        assert step["critic/score/mean"] == pytest.approx(sum(s.reward for s in segments) / len(segments), abs=1e-5)
        assert step["critic/advantages/mean"] == pytest.approx(by_token, abs=1e-5)
        assert step["critic/advantages/max"] == pytest.approx(max(s.advantage for s in segments), abs=1e-5)
    assert any(step["critic/advantages/max"] > 0 for step in trained.steps)


def test_the_rows_were_scored_in_packs_and_their_tokens_counted(trained):
    assert "Rows are scored in packs" in trained.output
    for step in trained.steps:
        counts = token_counts(tree for tree in trained.trees if tree.step == step["step"])
        names = ("row_tokens", "distinct_tokens", "trained_tokens")
        assert [step[f"scoring/{name}"] for name in names] == [counts[name] for name in names]
        assert 1 <= step["scoring/completion_length/min"] < step["scoring/completion_length/max"] <= 32


def test_the_final_model_loads_with_changed_weights_and_its_template(trained, warm_model):
    final = trained.saved / "final"
    before, after = (AutoModelForCausalLM.from_pretrained(path).state_dict() for path in (warm_model, final))
    assert (final / "model.safetensors").is_file()
    assert all(0 < (before[name] - after[name]).abs().max() < 0.01 for name in before)
    assert AutoTokenizer.from_pretrained(final).chat_template == CHATML_TEMPLATE_FILE.read_text()
    assert (trained.saved / "global_step_2" / "actor").is_dir()


def test_validation_runs_before_and_after_and_never_branches(trained):
    summaries = [json.loads(path.read_text()) for path in sorted((trained.monitor / "valid_logs").iterdir())]
    assert [(summary["step"], summary["episodes"]) for summary in summaries] == [(0, 4), (2, 4)]
    assert [len(tree.episodes) for tree in saved_trees(trained.monitor / "validation_data")] == [1] * 8
    assert "Validation before training: accuracy" in trained.output
    assert "Validation after step 2: accuracy" in trained.output


def test_the_run_searched_on_the_server_and_was_graded_by_the_judge(trained, judge):
    assert trained.indexes
    for step in trained.steps:
        assert step["rollout/unscored"] == 0
        assert min(step[f"services/{name}"] for name in ("search/calls", "judge/calls", "judge/prompt_tokens")) > 0
    asked = {judged_case(request) for request in judge.requests}
    answered = [(tree, node) for tree in trained.trees for node in tree.nodes if node.answer]
    assert {(tree.question, tree.truth, node.answer) for tree, node in answered} <= asked
    assert all(node.correct == matches_exactly(tree.truth, node.answer) for tree, node in answered)


def test_the_console_is_quiet_and_the_log_has_the_rest(trained):
    assert len(trained.output.splitlines()) < 25 and "pid=" not in trained.output
    assert "Step 2 of 2: reward" in trained.output
    assert "pid=" in (trained.monitor / "logs" / "qwen3-8b_train.log").read_text()


def test_the_sync_and_the_prefix_cache_are_measured(trained):
    assert all(0 < step["rollout/sync_gap"] < 1e-3 for step in trained.steps)
    assert all(0.3 < step["rollout/prefix_cache_hit_rate"] < 1 for step in trained.steps)


def test_no_process_is_left(trained):
    assert trained.left == []


def test_our_metrics_read_back_from_the_offline_wandb_run(trained):
    (launch,) = launches(trained.monitor)
    figures = ("reward", "accuracy", "peak_tokens", "calls/searchEngine", "stop/finished", "unscored_share")
    figures += ("branches", "rows", "no_signal_share")
    for name in (*(f"rollout/{name}" for name in figures), "timing_s/gen", "timing_s/update_actor", "timing_s/step"):
        assert launch.curve(name) == [(step["step"], pytest.approx(step[name])) for step in trained.steps]
    for step, share in launch.curve("rollout/no_signal_share"):
        silent = [not any(s.advantage for s in tree.segments) for tree in trained.trees if tree.step == step]
        assert share == pytest.approx(sum(silent) / len(silent))
    assert [step for step, _ in launch.curve("val/accuracy")] == [0, 2]
    assert launch.run.run_id == read_manifest(trained.saved / "global_step_2")["wandb_run"]


def test_wandbs_tables_hold_the_first_episode_of_each_query(trained):
    (launch,) = launches(trained.monitor)
    rows = [row for table in launch.tables("rollout/samples").values() for row in table]
    for row, tree in zip(rows, trained.trees, strict=True):
        last = tree.nodes[tree.episodes[0].last_node]
        assert (row["step"], row["question"], row["truth"]) == (tree.step, tree.question, tree.truth)
        assert (row["reward"], row["stop_reason"]) == (last.reward, last.stop_reason)
        assert (row["answer"] or "")[:100] == (last.answer or "")[:100]
    assert any("searchEngine {" in row["transcript"] for row in rows)
    assert {step: len(table) for step, table in launch.tables("val/samples").items()} == {0: 4, 2: 4}


def test_no_key_is_kept(trained):
    assert files_holding(SECRET, trained.monitor, trained.saved) == []
    assert SECRET not in trained.output


def test_a_bug_in_an_episode_stops_the_run_with_its_traceback(tmp_path, tasks, warm_model):
    template = tmp_path / "template.jinja"
    # In capitals, since the renderer tries a template on its own strings before the run starts.
    fault = "{%- if 'TOTAL_CHUNKS' | lower in messages[-1].content -%}{{ 1 // 0 }}{%- endif -%}"
    template.write_text(fault + CHATML_TEMPLATE_FILE.read_text())
    process = recipe(
        *SMALL,
        f"contextpilot.template.file={template}",
        cwd=tmp_path,
        check=False,
        MODEL_PATH=warm_model,
        DATA_DIR=tasks,
        TRAIN_BATCH_SIZE=2,
        VAL_BEFORE_TRAIN=False,
        WANDB_MODE="disabled",
    )
    assert process.returncode == 1
    assert "ZeroDivisionError" in process.stdout
    assert "rollout/episode.py" in process.stdout
    assert list(tmp_path.rglob("global_step_*")) == []
