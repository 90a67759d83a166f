from itertools import combinations, pairwise

import pytest
import torch

from contextpilot.packing.pack import Pack
from contextpilot.packing.prefixes import Order, TokenRow, cut_evenly, cut_packs
from contextpilot.packing.turns import close_turns, completion_statistics
from tests.packing.forests import random_rows


def prefixes(sequences):
    return {tuple(sequence[:stop].tolist()) for sequence in sequences for stop in range(1, len(sequence) + 1)}


@pytest.mark.parametrize("seed", range(40))
def test_a_pack_holds_each_prefix_once_and_a_token_sees_exactly_its_own(seed):
    rows = random_rows(seed, longest_step=9)
    pack, wanted = Pack.of(rows), prefixes(row.inputs for row in rows)
    places, ends = torch.arange(len(pack.token_ids)), pack.ends
    seen = [tuple(pack.token_ids[(places <= place) & (place < ends)].tolist()) for place in places]
    assert sorted(seen) == sorted(wanted or [(0,)])
    assert pack.positions.tolist() == [len(prefix) - 1 for prefix in seen]
    scored = [(*seen[place], int(target)) for place, target in zip(pack.predictors, pack.targets, strict=True)]
    assert scored == [tuple(row.token_ids[: place + 1].tolist()) for row in rows for place in row.trained]


@pytest.mark.parametrize("seed", range(20))
def test_packs_keep_to_the_budget_with_the_fewest_tokens_that_any_cuts_give(seed):
    sequences = [row.token_ids for row in random_rows(seed, count=7, longest_step=9)]
    order = Order.of(sequences)
    budget = max(order.lengths) + seed

    def sizes(packs):
        return [len(prefixes(sequences[order.rows[place]] for place in pack)) for pack in packs]

    cuts = (chosen for count in range(7) for chosen in combinations(range(1, 7), count))
    possible = [sizes(range(*ends) for ends in pairwise([0, *chosen, 7])) for chosen in cuts]
    packs = cut_packs(order, budget)
    assert max(sizes(packs)) <= budget
    assert sum(sizes(packs)) == min(sum(found) for found in possible if max(found) <= budget)
    assert sizes(packs) == [order.distinct_tokens(pack.start, pack.stop) for pack in packs]
    for count in range(len(packs), 8):
        even = cut_evenly(order, budget, count)
        assert len(even) == count and all(even)
        assert sorted(place for pack in even for place in pack) == list(range(7))
        assert sizes(even) == sorted(sizes(even), reverse=True) and sizes(even)[0] <= budget
        squares = [sum(size**2 for size in found) for found in possible if len(found) == count and max(found) <= budget]
        assert sum(size**2 for size in sizes(even)) == min(squares)
    with pytest.raises(ValueError, match="7 rows do not make 8 packs"):
        cut_evenly(order, budget, 8)


def test_a_row_past_the_budget_and_a_trained_first_token_are_refused():
    with pytest.raises(ValueError, match="9 tokens does not fit a pack of 8"):
        cut_packs(Order.of([torch.arange(9)]), 8)
    with pytest.raises(ValueError, match="token before its first trained"):
        TokenRow.of(torch.arange(3), torch.ones(3))


def test_what_follows_a_turns_end_token_carries_no_loss_and_a_turn_without_one_is_cut_off():
    token_ids = [5, 9, 6, 9, 7, 5, 5, 5, 9, 9]
    mask, completions = close_turns(token_ids, [1, 1, 1, 1, 0, 1, 1, 1, 0, 1], end_ids={9})
    assert mask == [1, 1, 0, 0, 0, 1, 1, 1, 0, 1]
    assert completions == [(2, False), (3, True), (1, False)]
    figures = {"mean": 2, "min": 1, "max": 3, "cut_off": pytest.approx(1 / 3)}
    assert completion_statistics(completions) == {f"completion_length/{name}": x for name, x in figures.items()}
