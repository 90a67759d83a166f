import random

import pytest

from contextpilot.batch.evaluation.statistics import accuracy, paired_difference


def ends(estimate):
    return estimate.low, estimate.high


@pytest.mark.parametrize(
    ("right", "of", "wilson"), [(8, 10, (0.4902, 0.9433)), (0, 10, (0, 0.2775)), (1, 1, (0.2065, 1))]
)
def test_one_trial_a_task_gives_wilsons_interval_and_trials_that_agree_add_nothing(right, of, wilson):
    for trials in (1, 8):
        estimate = accuracy([[task < right] * trials for task in range(of)])
        assert estimate.value == right / of
        assert ends(estimate) == pytest.approx(wilson, abs=1e-4)


def test_trials_are_worth_at_most_their_number():
    assert ends(accuracy([[True, False]] * 10)) == ends(accuracy([[True], [False]] * 10))


def test_a_task_counts_once_however_many_of_its_trials_are_scored():
    assert accuracy([[True] * 4, [False]]).value == 0.5


def test_a_few_tasks_that_agree_are_no_certain_difference():
    assert ends(paired_difference([0, 0])) == pytest.approx((-0.693, 0.693), abs=1e-3)
    assert paired_difference([1, 1]).low < 0


@pytest.mark.parametrize(("alpha", "beta"), [(0.2, 0.2), (0.3, 1.7), (20, 20)])
@pytest.mark.parametrize("trials", [1, 8])
def test_the_intervals_cover_the_truth_about_95_times_in_100(alpha, beta, trials):
    chance, truth, runs, covered, paired = random.Random(0), alpha / (alpha + beta), 400, 0, 0
    for _ in range(runs):
        ease = [chance.betavariate(alpha, beta) for _ in range(30)]
        ours, theirs = ([[chance.random() < p * skill for _ in range(trials)] for p in ease] for skill in (1, 0.6))
        low, high = ends(accuracy(ours))
        covered += low <= truth <= high
        low, high = ends(paired_difference([(sum(a) - sum(b)) / trials for a, b in zip(ours, theirs, strict=True)]))
        paired += low <= 0.4 * truth <= high
    assert 0.92 <= covered / runs <= 0.99
    assert paired / runs >= 0.92
