import pytest

from contextpilot.rollout.credit import assign_credit, z_scores
from contextpilot.settings import RolloutSettings
from tests.support.trees import tree_of, turns

UNEQUAL = tree_of(turns("SSS", 1), turns("S", 0), turns("SS", 1), turns("Ss", 0))


def branched(first=1.0, second=0.0, third=-0.5):
    """
    [0] - [1 - 2] - [3]    first
     |     '- [5] - [6]    second: samples 2 again
     '- [7]                third: samples 1 again
    [4]                    0
    """
    return tree_of(turns("SSsS", first), turns("S", 0), branches=[(2, turns("sS", second)), (1, turns("S", third))])


def credit(tree, **settings):
    """The reward and the advantage of each segment, by its last node."""
    segments = assign_credit(tree, RolloutSettings(initial=1, **settings))
    return {segment.node: (round(segment.reward, 3), round(segment.advantage, 3)) for segment in segments}


def test_subtree_credit_compares_all_segments_of_a_query_in_one_group():
    # Five 1s and two 0s: mean 5/7, sample deviation sqrt(5/21) = 0.48795.
    good, bad = (1, 0.586), (0, -1.464)
    assert credit(UNEQUAL) == {0: good, 1: good, 2: good, 3: bad, 4: good, 5: good, 7: bad}


def test_outcome_credit_compares_episodes_however_many_segments_they_have():
    # 1, 0, 1, 0: mean 1/2, sample deviation sqrt(1/3).
    good, bad = (1, 0.866), (0, -0.866)
    assert credit(UNEQUAL, credit="outcome") == {0: good, 1: good, 2: good, 3: bad, 4: good, 5: good, 7: bad}


def test_a_segment_gets_the_mean_of_the_episodes_through_its_last_turn():
    # Node 0 has (1 + 0 - 0.5) / 3; no branch passes through node 2. Mean 5/21, sample deviation 0.55990.
    assert credit(branched()) == {
        0: (0.167, -0.128),
        2: (1, 1.361),
        3: (1, 1.361),
        4: (0, -0.425),
        5: (0, -0.425),
        6: (0, -0.425),
        7: (-0.5, -1.318),
    }


def test_balanced_credit_shares_an_advantage_with_the_scored_branches_that_have_begun():
    for tree, sharers in (
        (branched(), {0: 1, 2: 3, 3: 3, 4: 1, 5: 3, 6: 3, 7: 2}),
        (branched(third=None), {0: 1, 2: 2, 3: 2, 4: 1, 5: 2, 6: 2}),
        (branched(first=None), {0: 1, 4: 1, 5: 3, 6: 3, 7: 2}),
    ):
        shared = {node: (r, pytest.approx(a / sharers[node], abs=1e-3)) for node, (r, a) in credit(tree).items()}
        assert credit(tree, credit="balanced") == shared
    assert credit(UNEQUAL, credit="balanced") == credit(UNEQUAL)


def test_outcome_credit_gives_a_parent_nothing_from_its_branches():
    # 1, 0, 0, -0.5: mean 0.125, sample deviation 0.62915.
    good, zero = (1, 1.391), (0, -0.199)
    expected = {0: good, 2: good, 3: good, 4: zero, 5: zero, 6: zero, 7: (-0.5, -0.993)}
    assert credit(branched(), credit="outcome") == expected


def test_an_episode_with_no_kept_row_still_counts_for_its_ancestors():
    # 1/6, 1, 1, 0: mean 13/24, sample deviation 0.53359.
    assert credit(branched(), row_budget=4) == {0: (0.167, -0.703), 2: (1, 0.859), 3: (1, 0.859), 4: (0, -1.015)}


def test_an_unscored_episode_is_in_no_mean_and_keeps_only_segments_that_a_branch_speaks_for():
    # Node 0 has (0 - 0.5) / 2. Mean -0.15, sample deviation sqrt(0.05).
    zero = (0, 0.671)
    assert credit(branched(first=None)) == {0: (-0.25, -0.447), 4: zero, 5: zero, 6: zero, 7: (-0.5, -1.565)}


def test_outcome_credit_drops_an_unscored_episode_whole():
    # 0, 0, -0.5: mean -1/6, sample deviation sqrt(1/12).
    zero = (0, 0.577)
    assert credit(branched(first=None), credit="outcome") == {4: zero, 5: zero, 6: zero, 7: (-0.5, -1.155)}


@pytest.mark.parametrize("rule", ["subtree", "balanced", "outcome"])
def test_a_query_with_nothing_to_compare_has_no_advantage(rule):
    assert credit(tree_of(turns("SS", None), turns("S", None)), credit=rule) == {}
    assert credit(tree_of(turns("Ss", 1), turns("S", None)), credit=rule) == {1: (1, 0)}
    assert credit(tree_of(turns("S", 0.5), turns("S", 0.5)), credit=rule) == {0: (0.5, 0), 1: (0.5, 0)}


@pytest.mark.parametrize("rule", ["subtree", "balanced", "outcome"])
def test_a_built_in_rule_has_the_form_of_a_custom_one(rule):
    custom, built_in = credit(branched(), credit=f"contextpilot.rollout.credit:{rule}"), credit(branched(), credit=rule)
    assert len(built_in) == 7
    assert [advantage for _, advantage in custom.values()] == [advantage for _, advantage in built_in.values()]


def test_a_reward_on_a_closing_cleanup_reaches_the_sampled_turns():
    assert credit(tree_of(turns("Ssx", -0.5), turns("S", 1))) == {1: (-0.5, -0.707), 3: (1, 0.707)}


def test_a_millionth_is_added_to_the_deviation():
    assert z_scores([-1e-6, 0, 1e-6]) == pytest.approx([-0.5, 0, 0.5])
    assert z_scores([1 / 3] * 7) == [0] * 7
