"""Finds stock verl's best settings, and compares peak memory at them: `update_memory_ratio`."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path

from torch.profiler import profile

from benchmarks.speed.passes import Passes, Setup
from benchmarks.speed.timing import seconds
from contextpilot.rollout.rows import Row

# The update's budget, in longest rows. At 8B on 8 GPUs of 80 GiB, the first takes 34 GiB and the last still fits.
_BUDGETS = (1, 2)


def time_stock_setups(model: Path, longest_row: int, work: Callable[[Passes], object]) -> dict[Setup, float]:
    """The seconds that `work` takes on verl's own path, with fused and with plain logits and at each budget."""
    times = {}
    for fused in (False, True):
        for multiple in _BUDGETS:
            passes = Passes(model, Setup(False, fused, multiple * longest_row))
            times[passes.setup] = min(seconds(partial(work, passes)) for _ in range(2))
    return times


def peak_megabytes(passes: Passes, rows: Sequence[Row]) -> float:
    """The most that the three passes' tensors take at once, beside the weights and the optimizer's state."""
    with profile(profile_memory=True) as profiler:
        passes.all_three(rows)
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events)) / 2**20
