import math

import pytest

from contextpilot.training.servers.verdict import find_problem

GOOD = {"rollout/sync_gap": 1e-6, "rollout/has_signal": 0.5, "actor/grad_norm": 0.8, "actor/lr": 1e-4}


def test_two_good_steps_pass_and_one_shows_nothing():
    assert find_problem({1: GOOD, 2: GOOD}, 1e-3) is None
    assert "no step before the last" in find_problem({1: GOOD}, 1e-3)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("actor/grad_norm", math.nan, "not finite"),
        ("rollout/sync_gap", 0.01, "did not follow"),
        ("rollout/sync_gap", math.nan, "did not follow"),
        ("rollout/has_signal", 0, "no step before the last"),
        ("actor/grad_norm", 0, "no step before the last"),
        ("actor/lr", 0, "no step before the last"),
    ],
)
def test_a_run_that_trained_nothing_or_lost_its_servers_fails(name, value, words):
    assert words in find_problem({1: GOOD | {name: value}, 2: GOOD}, 1e-3)
