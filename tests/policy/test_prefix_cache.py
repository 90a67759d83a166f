import torch

from contextpilot.policy.prefix_cache import PrefixCache


def cache_of(*sequences, **bounds):
    """A token's state is its id, in 8 bytes."""
    cache = PrefixCache(**{"max_bytes": 1000} | bounds)
    for token_ids in sequences:
        add(cache, token_ids)
    return cache


def add(cache, token_ids):
    cache.add(token_ids, torch.tensor(token_ids).view(1, 1, 1, -1, 1))


def known(cache, token_ids):
    state = cache.longest_prefix(token_ids)
    return None if state is None else state.flatten().tolist()


def test_the_longest_shared_prefix_is_found_even_inside_an_entry():
    cache = cache_of([1, 2], [1, 2, 3, 4, 5], [1, 2, 9], [7])
    assert known(cache, [1, 2, 3, 4, 8, 8]) == [1, 2, 3, 4]
    assert known(cache, [1, 2, 9, 9]) == [1, 2, 9]
    assert known(cache, [1]) == [1]
    assert known(cache, [2, 1]) is None
    assert known(cache, []) is None


def test_the_least_recently_used_entry_leaves_when_the_bytes_run_out():
    cache = cache_of([1, 1], [2, 2], max_bytes=40)
    known(cache, [1])
    add(cache, [3, 3])
    assert [known(cache, [first]) for first in (1, 2, 3)] == [[1], None, [3]]
    assert cache.bytes == 32


def test_the_number_of_entries_is_bounded_too():
    cache = cache_of([1], [2], [3], max_entries=2)
    assert [known(cache, [first]) for first in (1, 2, 3)] == [None, [2], [3]]


def test_an_entry_larger_than_the_bound_is_not_kept():
    cache = cache_of([1, 2, 3], max_bytes=16)
    assert (known(cache, [1]), cache.bytes) == (None, 0)


def test_a_sequence_added_twice_is_counted_once_and_clearing_forgets_it():
    cache = cache_of([1, 2], [1, 2])
    assert cache.bytes == 16
    cache.clear()
    assert (known(cache, [1]), cache.bytes) == (None, 0)
