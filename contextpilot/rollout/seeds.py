"""Seeds that depend on a place in the run, never on timing."""

import hashlib


def derive_seed(*place: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(place).encode(), digest_size=4).digest()) >> 1
