from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.rollout.delta import Span, apply_delta, find_delta

# Few symbols and repeated pieces, so that blocks match in many places.
PIECES = st.lists(st.lists(st.integers(0, 3), max_size=30), min_size=1, max_size=5)
ORDER = st.lists(st.integers(0, 4), max_size=30)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(PIECES, ORDER, ORDER)
def test_a_delta_gives_the_tokens_back(pieces, first, second):
    earlier, later = ([token for at in order for token in pieces[at % len(pieces)]] for order in (first, second))
    assert apply_delta(earlier, find_delta(earlier, later)) == later


def test_appended_tokens_are_all_that_is_stored():
    assert find_delta(range(1000), range(1003)) == (Span(stop=1000, new=(1000, 1001, 1002)),)


def test_an_edit_in_the_middle_stores_only_what_is_new():
    earlier = list(range(5000))
    delta = find_delta(earlier, [*earlier[:1001], -1, -2, *earlier[3003:], -3])
    assert delta == (Span(stop=1001, new=(-1, -2)), Span(start=3003, stop=5000, new=(-3,)))


def test_an_edit_among_turns_that_look_alike_does_not_cost_a_span_for_each_later_turn():
    for length in range(20, 40):
        turns = [token for number in range(50) for token in (*range(length), 1000 + number)]
        for at in range(200, 216):
            assert len(find_delta(turns, [*turns[:at], -1, *turns[at + 5 :]])) <= 3, (length, at)
