from math import inf, log

import pytest

from contextpilot.policy.entropy import turn_entropy


def test_entropy_sums_over_positions_and_divides_by_the_log_of_the_vocabulary():
    # 1 bit and 1.5 bits, over the 4 bits of 16 tokens.
    assert turn_entropy([[log(0.5), log(0.5)], [log(0.25), log(0.5), log(0.25)]], 16) == pytest.approx(0.625)


def test_only_the_ten_likeliest_tokens_count_and_they_are_not_renormalised():
    # Ten sixteenths of the 4 bits of a uniform choice.
    assert turn_entropy([[log(1 / 64), *[log(1 / 16)] * 10, log(1 / 32)]], 16) == pytest.approx(10 / 16)


def test_only_the_first_twenty_positions_count():
    assert turn_entropy([[log(0.5), log(0.5)]] * 25, 2) == pytest.approx(20)


def test_tokens_that_cannot_be_sampled_add_nothing():
    assert turn_entropy([[0.0, -inf, -inf]], 16) == 0
