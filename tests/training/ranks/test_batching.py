from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict
from verl.trainer.ppo.padding_utils import construct_minimal_padding_template
from verl.utils import tensordict_utils
from verl.utils.metric import Metric
from verl.workers.config import ActorConfig

from contextpilot.packing.passes import PassPlan, Savings
from contextpilot.training.loss import policy_loss
from contextpilot.training.ranks import batching


def lay_out(lengths, steps, ranks, shared=None):
    return batching.lay_out(PassPlan([True] * len(lengths), lengths, steps, Savings()).by_step, lengths, ranks, shared)


def blocks(order, steps, ranks):
    """The rows of each optimizer step on each rank, cut as verl cuts them."""
    return torch.tensor(order).view(ranks, steps, -1).transpose(0, 1).tolist()


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.integers(1, 999), min_size=6, max_size=60), st.integers(1, 6), st.integers(1, 5))
def test_every_row_trains_once_in_a_step_that_does_not_depend_on_the_ranks(lengths, steps, ranks):
    def real_rows(ranks):
        step_blocks = blocks(lay_out(lengths, steps, ranks), steps, ranks)
        return [sorted(row for share in step for row in share if row < len(lengths)) for step in step_blocks]

    order = lay_out(lengths, steps, ranks)
    assert sorted(order) == list(range(len(order)))
    assert 0 <= len(order) - len(lengths) < steps * ranks
    assert real_rows(ranks) == real_rows(1)
    sizes = [len(rows) for rows in real_rows(ranks)]
    assert min(sizes) >= max(1, max(sizes) - 1)


def test_long_rows_are_spread_over_the_ranks():
    assert lay_out([900, 800, 10, 20], steps=1, ranks=2) == [0, 2, 1, 3]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.integers(1, 999), min_size=6, max_size=60), st.integers(1, 6), st.integers(1, 5), st.randoms())
def test_packing_keeps_each_steps_rows_and_gives_each_rank_a_run_of_neighbours(lengths, steps, ranks, chance):
    shared = [0, *(chance.choice([0, chance.randint(0, min(pair))]) for pair in pairwise(lengths))]
    order = lay_out(lengths, steps, ranks, shared)
    assert sorted(order) == list(range(len(order)))
    alone = blocks(lay_out(lengths, steps, 1), steps, 1)
    for shares, (rows,) in zip(blocks(order, steps, ranks), alone, strict=True):
        found = [row for share in shares for row in share if row < len(lengths)]
        assert found == sorted(row for row in rows if row < len(lengths))


def test_ranks_are_balanced_by_distinct_tokens_and_a_query_that_fits_stays_whole():
    # Five rows of 140 distinct tokens, and two of 160.
    lengths, shared = [100] * 7, [0, 90, 90, 90, 90, 0, 40]
    assert blocks(lay_out(lengths, 1, 2, shared), 1, 2) == [[[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]]
    # A query with most of the tokens is divided.
    assert blocks(lay_out([100] * 6, 1, 2, [0, 10, 10, 10, 10, 0]), 1, 2) == [[[0, 1, 2], [3, 4, 5]]]


def test_rows_that_are_left_out_leave_their_neighbours_what_they_share_and_an_empty_step_is_padding():
    # Without row 3, row 4 shares nothing with row 2, so the cut between them is free.
    lengths, shared = [100] * 6, [0, 90, 90, 0, 90, 90]
    assert blocks(batching.lay_out([[0, 1, 2, 4, 5]], lengths, 2, shared), 1, 2) == [[[0, 1, 2], [4, 5, 6]]]
    for tags in (shared, None):
        assert blocks(batching.lay_out([[], [2]], lengths, 1, tags), 2, 1) == [[[6]], [[2]]]
        assert batching.lay_out([[]], lengths, 2, tags) == [6, 7]
        assert batching.lay_out([[2]], lengths, 1, tags, multiple=4) == [2, 6, 7, 8]


def random_row(length):
    mask = torch.tensor([1] + [position % 3 > 0 for position in range(length - 1)])
    return {
        "prompts": torch.zeros(4, dtype=torch.long),
        "responses": torch.zeros(length, dtype=torch.long),
        "response_mask": mask,
        "loss_mask": mask,
        "old_log_probs": -torch.rand(length),
        "ref_log_prob": -torch.rand(length),
        "rollout_log_probs": -torch.rand(length),
        "advantages": torch.randn(1) * mask,
        "log_probs": (-torch.rand(4 + length)).requires_grad_(),
    }


def padding_row():
    row, _ = construct_minimal_padding_template({}, {}, eos_token_id=0)
    ones = {name: torch.ones(1) for name in ("old_log_probs", "ref_log_prob", "advantages")}
    return row | ones | {"log_probs": torch.zeros(len(row["input_ids"]), requires_grad=True)}


def update(rows, ranks, kl="low_var_kl", **options):
    """One optimizer step through verl's real loss, a micro-batch for each row. FSDP averages over the ranks."""
    terms = {"use_kl_loss": bool(kl), "kl_loss_type": kl, "kl_loss_coef": 1.0, "loss_agg_mode": "seq-mean-token-mean"}
    config = ActorConfig(strategy="fsdp2", rollout_n=1, use_dynamic_bsz=True, **terms)
    (shares,) = blocks(lay_out([len(row["responses"]) for row in rows], 1, ranks), 1, ranks)
    has_signal = [bool(row["advantages"].any()) for row in rows]
    plan = PassPlan(has_signal, [int(row["loss_mask"].sum()) for row in rows], 1, Savings())
    total, by_rank = 0, []
    for share in shares:
        by_rank.append({})
        for index in share:
            row = rows[index] if index < len(rows) else padding_row()
            nested = {name: torch.nested.as_nested_tensor([row[name]], layout=torch.jagged) for name in rows[0]}
            output, data = {"log_probs": nested.pop("log_probs")}, TensorDict(nested, batch_size=1)
            data.update(plan.loss_fields([index]))
            sizes = {"dp_size": ranks, "tokens_per_step": plan.update_tokens, "global_batch_size": len(rows)}
            tensordict_utils.assign_non_tensor(data, **sizes)
            loss, metrics = policy_loss(config, output, data, **options)
            total = total + loss / ranks
            for name, metric in metrics.items():
                if isinstance(metric, Metric):
                    by_rank[-1].setdefault(name, metric.init_list()).append(metric)
    figures = {name: Metric.aggregate_dp([metrics[name] for metrics in by_rank]) for name in by_rank[0]}
    return figures | {"loss": total.item()}, torch.autograd.grad(total, [row["log_probs"] for row in rows])


@pytest.mark.parametrize("ranks", [2, 8])
def test_padding_13_rows_changes_no_loss_gradient_or_metric(ranks):
    torch.manual_seed(0)
    rows = [random_row(length) for length in range(3, 16)]
    figures, gradients = update(rows, ranks=1)
    padded_figures, padded_gradients = update(rows, ranks)
    assert figures["actor/pg_clipfrac"] > 0
    assert padded_figures == pytest.approx(figures, rel=1e-4)
    torch.testing.assert_close(padded_gradients, gradients)


@pytest.mark.parametrize("kl", ["k2", "low_var_kl", "abs"])
def test_a_kl_term_on_uncredited_tokens_holds_those_and_leaves_the_others_to_their_advantage(kl):
    torch.manual_seed(0)
    rows = [random_row(length) for length in range(8, 13)]
    for row in rows:
        row["advantages"][:4] = 0  # A first turn that all rollouts share.
    _, with_none = update(rows, ranks=2, kl="")
    _, with_all = update(rows, ranks=2, kl=kl)
    _, gradients = update(rows, ranks=2, kl=kl, kl_uncredited_only=True)
    first_credited = 4 + 4 - 1  # After the prompt and that turn. A token's log-prob stands one place before it.
    for gradient, none, every in zip(gradients, with_none, with_all, strict=True):
        torch.testing.assert_close(gradient[:first_credited], every[:first_credited])
        torch.testing.assert_close(gradient[first_credited:], none[first_credited:])
        assert gradient[:first_credited].any()
        assert not torch.allclose(gradient[first_credited:], every[first_credited:])


def test_a_kl_term_on_uncredited_tokens_spares_a_query_with_no_signal():
    torch.manual_seed(0)
    credited, silent = random_row(8), random_row(8)
    credited["advantages"][:4] = 0
    silent["advantages"][:] = 0
    figures, (_, gradient) = update([credited, silent], ranks=2, kl="k2", kl_uncredited_only=True)
    assert not gradient.any()
    trained = credited["loss_mask"].sum() + silent["loss_mask"].sum()
    assert figures["actor/kl_token_share"] == pytest.approx(credited["loss_mask"][:4].sum() / trained)
