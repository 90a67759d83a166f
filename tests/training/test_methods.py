"""The `method` group, and `best` through the real trainer."""

import json

import pytest

from contextpilot.settings.loading.compose import read_settings
from contextpilot.training.config import compose_train
from tests.support.commands import logged_steps, run, saved_trees


def test_the_paper_is_the_default_and_an_override_beats_a_method():
    assert compose_train(["method=paper"]) == compose_train([])
    config = compose_train(["method=grpo", "recipe=quickstart", "contextpilot.rollout.credit=subtree"])
    rollout = read_settings(config).rollout
    assert (rollout.branching, rollout.credit, rollout.row_budget) == ("none", "subtree", 64)
    assert config.actor_rollout_ref.actor.loss_agg_mode == "token-mean"


def test_best_answers_is_best_with_forks_only_in_the_answer_and_the_other_turns_held():
    best, answers = (read_settings(compose_train([f"method={name}"])) for name in ("best", "best_answers"))
    changes = {"fork_tools": ("finish",), "initial": 24, "extra": 0, "late_forks": 1, "row_budget": 24}
    narrowed = best.rollout.model_copy(update=changes)
    anchored = best.training.model_copy(update={"kl_tokens": "uncredited"})
    assert answers == best.model_copy(update={"rollout": narrowed, "training": anchored})


@pytest.mark.parametrize(("method", "has_kl"), [("paper", False), ("best", False), ("best_answers", True)])
def test_speed_fast_drops_the_kl_term_unless_the_method_needs_it(method, has_kl):
    config = compose_train([f"method={method}", "speed=fast"])
    assert config.actor_rollout_ref.actor.use_kl_loss is has_kl


@pytest.mark.parametrize(("batches", "refills"), [(0, 9), (3, 2)])
def test_verls_keys_for_dynamic_sampling_set_ours(batches, refills):
    keys = ["algorithm.filter_groups.enable=true", f"algorithm.filter_groups.max_num_gen_batches={batches}"]
    assert read_settings(compose_train(keys)).training.refills == refills


@pytest.mark.full
def test_best_trains_with_dynamic_sampling_and_resumes_with_its_history(tmp_path, tasks, warm_model):
    def train(steps):
        run(
            *("contextpilot", "train", "recipe=quickstart", "method=best", "contextpilot.training.refills=4"),
            cwd=tmp_path,
            **{"MODEL_PATH": warm_model, "DATA_DIR": tasks, "SAVE_DIR": "saved", "MONITOR_DIR": "watched"},
            **{"TRAIN_BATCH_SIZE": 6, "TOTAL_TRAINING_STEPS": steps, "VAL_BEFORE_TRAIN": False, "TEST_FREQ": -1},
        )
        return json.loads((tmp_path / f"saved/global_step_{steps}/task_history.json").read_text())

    earlier, later = train(2), train(3)
    steps, trees = logged_steps(tmp_path / "watched"), saved_trees(tmp_path / "watched/trajectories")
    assert earlier.keys() == {tree.task_id for tree in trees if tree.step < 3}
    assert later.keys() == {tree.task_id for tree in trees}
    assert sum(step["rollout/queries"] for step in steps) == len(trees) > 18
    for step in steps:
        with_signal = [tree for tree in trees if tree.step == step["step"] and any(s.has_signal for s in tree.segments)]
        rows = step["scoring/row_tokens"] / step["scoring/row_length/mean"]
        assert len(with_signal) == 6 and rows == pytest.approx(sum(len(tree.segments) for tree in with_signal))
        assert step["rollout/repeated_branch_share"] == 0 < step["rollout/branches"]
        assert step["rollout/logprob_gap_max"] < 1e-3 and step["actor/grad_norm"] > 0


@pytest.mark.full
def test_best_answers_holds_the_shared_turns_of_each_query_with_signal(tmp_path, tasks, warm_model):
    run(
        *("contextpilot", "train", "recipe=quickstart", "method=best_answers", "speed=fast"),
        "contextpilot.sampling.temperature=1.5",  # So that answers differ.
        cwd=tmp_path,
        **{"MODEL_PATH": warm_model, "DATA_DIR": tasks, "SAVE_DIR": "saved", "MONITOR_DIR": "watched"},
        **{"TRAIN_BATCH_SIZE": 6, "TOTAL_TRAINING_STEPS": 2, "VAL_BEFORE_TRAIN": False, "TEST_FREQ": -1},
    )
    last = logged_steps(tmp_path / "watched")[-1]
    trees = [tree for tree in saved_trees(tmp_path / "watched/trajectories") if tree.step == 2]
    kept = [segment for tree in trees if tree.has_signal for segment in tree.segments]
    assert not all(segment.has_signal for segment in kept)
    assert last["scoring/update_share"] == pytest.approx(len(kept) / sum(len(tree.segments) for tree in trees))
    assert last["actor/kl_loss"] > 1e-9 and 0 < last["actor/kl_token_share"] < 1
