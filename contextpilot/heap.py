"""Gives memory back to the system."""

import ctypes

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)


def release_free_memory() -> None:
    """Return what this process has freed. glibc would keep it for later allocations."""
    _malloc_trim(0)
