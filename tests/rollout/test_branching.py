import pytest

from contextpilot.rollout.branching import choose_branches
from contextpilot.rollout.tree import Turn
from contextpilot.settings import RolloutSettings
from tests.support.trees import tree_of, turns


def sampled(before, after, entropy, starts_segment=False):
    return Turn(output=(1,), tokens_before=before, tokens_after=after, entropy=entropy, starts_segment=starts_segment)


# Three segments. For each action: the change in context, and the next turn's entropy less the first turn's.
TREE = tree_of(
    [
        sampled(100, 150, 1.0),  # 0: 0.5, 0.2
        sampled(150, 450, 1.2),  # 1: 2.0, -0.6, measured before the cleanup
        Turn(inserted=True, tokens_before=450, tokens_after=200),  # 2
        sampled(200, 50, 0.4, starts_segment=True),  # 3: 0.75, 0.9
        sampled(50, 0, 1.9),  # 4: the last
    ],
    [
        sampled(100, 110, 2.0),  # 5: 0.1, 1.0
        sampled(110, 900, 3.0),  # 6: only a cleanup follows
        Turn(inserted=True, tokens_before=900, tokens_after=800),  # 7
    ],
)


def chosen(tree=TREE, seed=0, **settings):
    found = choose_branches(tree, RolloutSettings(initial=2, **settings), seed)
    return [(candidate.node, round(candidate.sensitivity, 6)) for candidate in found]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [(3, 1.65), (1, 1.4), (5, 1.1), (0, 0.7)]),
        ({"context_weight": 2, "entropy_weight": 0.5}, [(1, 3.7), (3, 1.95), (0, 1.1), (5, 0.7)]),
        ({"branching": "context"}, [(1, 2.0), (3, 0.75), (0, 0.5), (5, 0.1)]),
        ({"branching": "entropy"}, [(5, 1.0), (3, 0.9), (0, 0.2), (1, -0.6)]),
        ({"branching": "none"}, []),
    ],
    ids=str,
)
def test_each_strategy_ranks_the_actions_as_worked_out_by_hand(settings, expected):
    assert chosen(**settings) == expected


@pytest.mark.parametrize(
    ("name", "function"), [("sensitivity", "sensitivity"), ("context", "context_change"), ("entropy", "entropy_change")]
)
def test_a_built_in_strategy_has_the_form_of_a_custom_one(name, function):
    assert chosen(branching=f"contextpilot.rollout.branching:{function}") == chosen(branching=name)


def test_the_random_strategy_follows_its_seed_and_can_put_any_action_first():
    assert chosen(branching="random", seed=1) == chosen(branching="random", seed=1)
    assert {chosen(branching="random", seed=seed)[0][0] for seed in range(40)} == {0, 1, 3, 5}


@pytest.mark.parametrize(("row_budget", "nodes"), [(2, []), (7, []), (8, [3]), (12, [3]), (13, [3, 1])])
def test_every_five_free_rows_pay_for_one_branch(row_budget, nodes):
    assert [node for node, _ in chosen(row_budget=row_budget)] == nodes


def test_segments_that_are_not_kept_take_no_room():
    assert chosen(row_budget=7, segments_per_rollout=1) == [(3, 1.65)]


def test_the_defaults_give_twelve_branches_after_eight_long_rollouts_and_ties_go_to_earlier_nodes():
    # (128 - 8 * 8) // 5
    tree = tree_of(*[turns("S" * 20)] * 8)
    assert [candidate.node for candidate in choose_branches(tree, RolloutSettings(), 0)] == list(range(12))


def test_branches_and_trained_cleanups_offer_no_candidates():
    cleanup = Turn(inserted=True, output=(1,), tokens_before=900, tokens_after=100)
    tree = tree_of([*turns("S"), cleanup, *turns("S")], branches=[(0, turns("Sss"))])
    assert [candidate.node for candidate in choose_branches(tree, RolloutSettings(), 0)] == [0]
