import random

import pytest

from contextpilot.engine.prefix_cache import PrefixCache


def hold(cache, token_ids):
    path = []
    cache.match(path, token_ids)
    cache.allocate(path, token_ids[len(path) :])
    return path


def known(cache, token_ids):
    path = []
    cache.match(path, token_ids)
    length = len(path)
    cache.free(path)
    return length


def test_sequences_share_the_slots_of_their_common_prefix_only():
    cache = PrefixCache(10)
    first, second = hold(cache, [1, 2, 3, 4]), hold(cache, [1, 2, 9, 4])
    assert first[:2] == second[:2]
    assert (len({*first, *second}), cache.available) == (6, 4)


def test_the_least_recently_used_leaves_first_from_its_end_and_a_held_one_never():
    cache = PrefixCache(9)
    hold(cache, [7, 7])
    for token_ids in ([1, 2, 3], [4, 5, 6], [1, 2, 3]):
        cache.free(hold(cache, token_ids))
    hold(cache, [8, 8, 8])
    assert [known(cache, token_ids) for token_ids in ([7, 7], [1, 2, 3], [4, 5, 6])] == [2, 3, 1]


@pytest.mark.parametrize("seed", range(10))
def test_a_slot_that_is_found_holds_that_very_prefix_and_a_serial_names_no_other(seed):
    rng, cache = random.Random(seed), PrefixCache(40)
    contents, named, held = {}, {}, []
    for _ in range(300):
        token_ids, path = rng.choices(range(2), k=rng.randint(1, 12)), []
        cache.match(path, token_ids)
        start = len(path)
        cache.allocate(path, token_ids[start : start + cache.available])
        contents |= {path[place]: token_ids[: place + 1] for place in range(start, len(path))}
        held.append((path, token_ids))
        for slots, sequence in held:
            for place, slot in enumerate(slots):
                assert (
                    contents[slot] == sequence[: place + 1] == named.setdefault(cache.prefix_id(slot), contents[slot])
                )
        assert cache.available == 40 - len({slot for slots, _ in held for slot in slots})
        while held and rng.random() < 0.55:
            cache.free(held.pop(rng.randrange(len(held)))[0])
    assert len(named) > 400
