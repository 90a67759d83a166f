import pytest

from contextpilot.rollout.segments import evenly_spaced, kept_segments
from contextpilot.settings import RolloutSettings
from tests.support.episodes import segment_ids
from tests.support.trees import tree_of, turns


def kept(tree, **settings):
    return [[node.id for node in segment] for segment in kept_segments(tree, RolloutSettings(initial=1, **settings))]


@pytest.mark.parametrize(
    ("count", "keep", "expected"),
    [
        (0, 8, []),
        (3, 8, [0, 1, 2]),
        (5, 1, [4]),
        (5, 2, [0, 4]),
        (10, 4, [0, 3, 6, 9]),
        (9, 8, [0, 1, 2, 3, 4, 5, 6, 8]),
        (15, 8, [0, 2, 4, 6, 8, 10, 12, 14]),
    ],
)
def test_the_last_segment_is_kept_and_the_rest_are_evenly_spaced(count, keep, expected):
    assert evenly_spaced(count, keep) == expected


def test_cleanups_belong_to_no_segment_and_a_branch_begins_at_its_own_turn():
    tree = tree_of(turns("SssxxSsx"), branches=[(2, turns("ssS"))])
    assert segment_ids(tree, 0) == [[0, 1, 2], [5, 6]]
    assert segment_ids(tree, 1) == [[8, 9], [10]]
    assert [node.id for node in tree.path(10)] == [0, 1, 8, 9, 10]


@pytest.mark.parametrize(
    ("row_budget", "expected"),
    [
        (3, [[0], [1], [2]]),
        (4, [[0], [1], [2], [5]]),
        (6, [[0], [1], [2], [5], [3], [4]]),
        (99, [[0], [1], [2], [5], [3], [4], [6]]),
    ],
)
def test_the_room_takes_the_first_segment_of_every_branch_before_any_second(row_budget, expected):
    tree = tree_of(turns("SS"), branches=[(1, turns("SSS")), (0, turns("SS"))])
    assert kept(tree, row_budget=row_budget) == expected


def test_the_share_limits_initial_rollouts_but_not_branches():
    tree = tree_of(turns("SSSSS"), branches=[(0, turns("SSS"))])
    assert kept(tree, segments_per_rollout=2) == [[0], [4], [5], [6], [7]]


def test_a_small_budget_shrinks_every_share_and_drops_no_rollout():
    tree = tree_of(turns("SSSSS"), turns("SSSSS"), turns("S"))
    assert kept(tree, row_budget=7) == [[0], [2], [4], [5], [7], [9], [10]]
    assert kept(tree, row_budget=6) == [[0], [4], [5], [9], [10]]
    assert kept(tree, row_budget=3) == [[4], [9], [10]]
