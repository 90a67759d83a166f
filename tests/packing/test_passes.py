from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.packing.passes import PassPlan, Savings

HAS_SIGNAL = [True, False, False, False, True, True]
TOKENS = [1, 2, 3, 4, 5, 6]


def test_exact_scores_old_logprobs_only_where_they_are_unknown_and_used():
    plan = PassPlan(HAS_SIGNAL, TOKENS, 3, Savings(old_of_silent_rows=True, old_of_first_step=True))
    assert (plan.by_step, plan.old) == ([[0, 1], [2, 3], [4, 5]], [4, 5])
    fields = plan.loss_fields([1, 2, 4, 6])
    assert fields["has_old"].tolist() == [False, False, True, False]
    assert fields["on_old_weights"].tolist() == [True, False, True, False]


def test_fast_has_no_old_pass_and_counts_the_rows_that_it_leaves_out():
    plan = PassPlan(HAS_SIGNAL, TOKENS, 3, Savings(silent_rows=True, old_pass=True))
    assert (plan.by_step, plan.old, plan.update_tokens) == ([[0], [], [4, 5]], [], 12)
    assert plan.loss_fields([0, 5])["step_tokens"].tolist() == [3, 11]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.booleans(), min_size=5, max_size=40),
    st.integers(1, 5),
    st.builds(Savings, *[st.booleans()] * 4),
)
def test_no_saving_moves_a_row_with_a_signal_or_changes_its_denominator(has_signal, steps, savings):
    tokens = range(1, len(has_signal) + 1)
    whole, plan = (PassPlan(has_signal, tokens, steps, each) for each in (Savings(), savings))
    assert whole.old == whole.update == list(range(len(has_signal)))
    for rows, kept in zip(whole.by_step, plan.by_step, strict=True):
        assert {row for row in rows if has_signal[row]} <= set(kept) <= set(rows)
        assert plan.loss_fields(kept)["step_tokens"].tolist() == [sum(tokens[row] for row in rows)] * len(kept)
    assert set(plan.old) <= set(plan.update)


def test_with_whole_queries_a_silent_row_stays_beside_a_row_of_its_query_that_has_an_advantage():
    has_advantage, queries = [False, True, False, False, False], [0, 0, 1, 1, 2]
    assert Savings(whole_queries=True).with_signal(has_advantage, queries) == [True, True, False, False, False]
    assert Savings().with_signal(has_advantage, queries) == has_advantage
