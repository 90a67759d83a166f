import json
import math
import random

import numpy as np
import pytest

from benchmarks.study import __main__ as study
from benchmarks.study import preparation, speeds
from benchmarks.study.design import ARMS, TRAINING, Design
from benchmarks.study.intervals import interval, share_of_tokens
from benchmarks.study.pacing import Pacer
from benchmarks.study.playing import study_settings
from benchmarks.study.report import tables, write_report
from contextpilot.errors import UserError
from contextpilot.settings.loading.compose import read_settings
from contextpilot.training.config import compose_train
from tests.support.commands import ROOT

PUBLISHED = json.loads((ROOT / "docs" / "study" / "figures.json").read_text())


@pytest.mark.parametrize("tokens_a_query", [400, 1100])
def test_cheap_and_dear_queries_come_to_the_same_tokens(tokens_a_query):
    chance, pacer, spent = random.Random(0), Pacer(6500), 0
    for _ in range(32):
        count = pacer.queries(24)
        tokens = round(sum(tokens_a_query * chance.uniform(0.6, 1.4) for _ in range(count)))
        pacer.record(count, tokens)
        spent += tokens
    # The last few steps' surplus is not yet made up.
    assert spent == pytest.approx(32 * 6500, abs=6500)


def test_an_interval_widens_with_the_spread_of_tasks_and_of_seeds():
    assert interval(np.ones((3, 100))) == pytest.approx((100, 100, 100))
    assert interval(np.tile([0, 1], (3, 200))) == pytest.approx((50, 45.1, 54.9), abs=0.5)
    assert interval(np.array([[0.4] * 9, [0.5] * 9, [0.6] * 9])) == pytest.approx((50, 25.2, 74.8), abs=0.1)


def test_each_arm_is_tested_at_its_best_tuning_rate_and_another_design_is_refused(tmp_path, monkeypatch):
    def figures_of(run, *_):
        return vars(run) | {"validations": [{"solved": "11" if (run.arm, run.learning_rate) == ("best", 2) else "10"}]}

    monkeypatch.setattr(study, "prepare", lambda *_: None)
    monkeypatch.setattr(study, "greedy_outcomes", lambda *_: "10")
    monkeypatch.setattr(study, "figures_of", figures_of)
    made = study.run_study(tmp_path, Design(learning_rates=[1, 2]), ["grpo", "best"], seeds=2, jobs=2)["runs"]
    tested = [(run["arm"], run["learning_rate"], run["seed"]) for run in made if run["stage"] == "test"]
    assert tested == [("grpo", 1, 1), ("best", 2, 1), ("grpo", 1, 2), ("best", 2, 2)]
    with pytest.raises(UserError, match="another design"):
        study.run_study(tmp_path, Design(), ["grpo"], seeds=1, jobs=1)


def test_warm_starts_out_of_range_are_set_aside_and_not_made_again(tmp_path, monkeypatch):
    made, outcomes = [], {1: "1110", 2: "0000", 3: "0110"}

    def warm_start(folder, seed):
        made.append(seed)
        preparation.warm_model(folder).mkdir(parents=True)
        (preparation.warm_model(folder) / "solved").write_text(outcomes.get(seed, "0000"))

    monkeypatch.setattr(preparation, "_warm_start", warm_start)
    monkeypatch.setattr(preparation, "_write_tasks", lambda *_: None)
    monkeypatch.setattr(preparation, "solved", lambda model, _: (model / "solved").read_text())
    for _ in range(2):
        preparation.prepare(tmp_path, Design(warm_seed=1, held_out_tasks=4))
    assert made == [1, 2, 3]
    assert sorted(path.name for path in (tmp_path / "warm").iterdir()) == ["out-of-range-1", "out-of-range-2", "sft"]
    (tmp_path / "runs").mkdir()
    (preparation.warm_model(tmp_path) / "solved").write_text("1111")
    preparation.prepare(tmp_path, Design(warm_seed=1, held_out_tasks=4))
    assert made == [1, 2, 3]
    with pytest.raises(UserError, match="No warm start solved 15% to 50%"):
        preparation.prepare(tmp_path / "other", Design(warm_seed=4, held_out_tasks=4))


def run_of(*solved, tokens=100, seconds=1):
    """A run with a validation before its first step, and after each."""
    steps = {"generated_tokens": [tokens] * (len(solved) - 1), "seconds": [seconds] * (len(solved) - 1)}
    return {"steps": steps, "validations": [{"step": step, "solved": each * 50} for step, each in enumerate(solved)]}


def test_the_share_of_tokens_is_where_the_curve_first_crosses_the_baselines_end():
    baseline = [run_of("0000", "1000", "1110")] * 2
    assert share_of_tokens(baseline, baseline) == (1, 1, 1)
    share, low, high = share_of_tokens([run_of("0000", "1111", "1111")] * 2, baseline)
    assert share == 0.375 and 0.33 < low < share < high < 0.42
    assert share_of_tokens([run_of("0000", "1111", "1111", tokens=200)] * 2, baseline)[0] == 0.75
    assert share_of_tokens([run_of("0000", "1000", "1100")] * 2, baseline) == (math.inf,) * 3


def test_the_arms_differ_in_the_method_alone():
    configs = {arm: compose_train([*TRAINING, *overrides]) for arm, overrides in ARMS.items()}
    assert {config.actor_rollout_ref.actor.loss_agg_mode for arm, config in configs.items() if arm != "paper"} == {
        "token-mean"
    }
    assert len({read_settings(config).sampling for config in configs.values()}) == 1
    assert [read_settings(config).rollout.branching for config in configs.values()] == [
        "none",
        "none",
        "sensitivity",
        "distinct",
    ]


def test_the_speeds_are_compared_paired_by_task():
    exact, fast = run_of("0000", "1000", "1100", seconds=4), run_of("0000", "1000", "1110")
    table = speeds.compare({"exact": [exact], "fast": [fast]})
    *_, lead, seconds = (cell.split()[0] for cell in table.splitlines()[-1].strip("|").split("|"))
    assert (lead, seconds) == ("+25.0", "2")


def test_the_users_own_variables_do_not_reach_the_study(monkeypatch):
    expected = study_settings()
    monkeypatch.setenv("ES_HOST", "127.0.0.1")
    monkeypatch.setenv("ROLLOUT_SEED", "7")
    assert study_settings() == expected


def test_the_manuals_tables_are_those_of_the_raw_figures(tmp_path):
    page = (ROOT / "docs" / "study.md").read_text()
    assert all(table in page for table in tables(PUBLISHED)[:2])
    write_report(PUBLISHED, tmp_path)
    assert json.loads((tmp_path / "figures.json").read_text()) == PUBLISHED
    assert (tmp_path / "study.png").read_bytes().startswith(b"\x89PNG")
