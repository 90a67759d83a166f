"""The check of the credit rule, small and seeded."""

import json
import random

import numpy as np
import pytest

from benchmarks.credit_check import rules
from benchmarks.credit_check.__main__ import main, measure, seeds_with_a_gradient
from benchmarks.credit_check.errors import bias, error, shares, variance
from benchmarks.credit_check.sampling import BEST, GRPO, UNBIASED, row_weights
from benchmarks.credit_check.world import World
from contextpilot.rollout.credit import assign_credit
from contextpilot.rollout.tree import Tree
from contextpilot.settings import RolloutSettings
from tests.support.trees import tree_of, turns


def test_the_true_gradient_is_the_slope_of_the_true_value_and_that_is_what_episodes_earn():
    world, up, down = World(0), World(0), World(0)
    direction = np.random.default_rng(0).normal(size=world.logits.shape)
    up.logits += 1e-5 * direction
    down.logits -= 1e-5 * direction
    slope = (up.state_values[0] - down.state_values[0]) / 2e-5
    assert slope == pytest.approx((world.gradient * direction).sum(), rel=1e-5)
    chance = random.Random(0)
    earned = [world.play(0, chance)[-1].reward for _ in range(10_000)]
    assert np.mean(earned) == pytest.approx(world.state_values[0], abs=0.02)


def test_the_figures_recover_a_known_bias_and_variance_at_any_scale():
    true = np.eye(100)[0]
    # A mean at 45 degrees, of squared length 2. The noise of a batch of 16 has the squared length 6.25.
    samples = true + np.eye(100)[1] + np.random.default_rng(0).normal(size=(40, 100, 100))
    found = [shares(7 * sample, 3 * true, 16) for sample in samples]
    assert (bias(found), variance(found), error(found)) == pytest.approx((0.5, 6.25 / 8.25, 1 - 1 / 8.25), abs=0.03)
    assert error([shares(-samples[0], true, 16)]) == 1


def test_the_tokens_of_a_row_share_its_advantage():
    world, chance = World(1), random.Random(0)
    tree = Tree(task_id="world")
    for _ in range(8):
        tree = tree.with_episode(world.play(0, chance))
    segments = assign_credit(tree, RolloutSettings())
    weights = row_weights(tree, segments, "seq-mean-token-mean")
    for segment in segments:
        path = [node for node in tree.path(segment.node) if node.id >= segment.first_node]
        assert sum(weights[node.id] * len(node.output) for node in path) == pytest.approx(segment.advantage)
    assert any(segment.advantage and segment.first_node < segment.node for segment in segments)


def test_the_control_has_no_bias_and_the_real_rules_point_along_the_true_gradient():
    paper, parent = ("sensitivity", "subtree"), ("sensitivity", "parent")
    instances = [measure(seed, 80, [GRPO, UNBIASED, paper, parent]) for seed in (0, 1, 2)]

    def found(arm, loss="token-mean"):
        return [results[arm].by_loss[loss] for results in instances]

    assert abs(bias(found(UNBIASED))) < 0.15
    assert bias(found(GRPO)) < 0.2
    assert bias(found(paper)) < 0.3
    assert bias(found(paper, "seq-mean-token-mean")) < 0.6
    assert error(found(parent)) > error(found(paper)) + 0.1
    assert all(results[paper].tokens > 1.2 for results in instances)


def test_the_rules_that_were_tried_match_a_hand_calculation():
    # [0] - [1]  1      The segments are worth 0.5, 1, 0 and -0.5: their deviation is 0.6455.
    #   '-- [3]  0      All three episodes average 1/6.
    # [2]       -0.5
    tree = tree_of(turns("SS", 1), turns("S", -0.5), branches=[(1, turns("S", 0))])
    segments = assign_credit(tree, RolloutSettings())
    assert [segment.node for segment in segments] == [0, 1, 2, 3]
    for rule, gains in ((rules.parent, [1 / 3, 0.5, -2 / 3, -0.5]), (rules.siblings, [1, 1, -1, -1])):
        assert rule(tree, segments) == pytest.approx([gain / 0.6455 for gain in gains], abs=1e-4)


def test_best_has_less_error_than_plain_grpo_at_equal_tokens():
    instances = [measure(seed, 40, [GRPO, BEST]) for seed in (0, 2)]
    plain, best = ([results[arm].by_loss["token-mean"] for results in instances] for arm in (GRPO, BEST))
    assert error(best) < error(plain) - 0.05 and bias(best) < 0.15


def test_a_task_whose_context_always_overflows_is_passed_over():
    assert seeds_with_a_gradient(43, 2) == [43, 45]


def test_the_command_prints_its_tables_and_writes_each_instances_figures(tmp_path, capsys):
    main(["--instances=2", "--queries=16", "--branching=random", f"--json={tmp_path / 'figures.json'}"])
    assert capsys.readouterr().out.count("| random | subtree |") == 2
    assert {row["seed"] for row in json.loads((tmp_path / "figures.json").read_text())} == {0, 1}
