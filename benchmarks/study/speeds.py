"""`python -m benchmarks.study.speeds`: does `speed=fast` learn as much in a step as `exact`, and sooner?

Both take the paper's method through the same steps from the study's warm start. The same command resumes.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.study.design import SPEEDS, Design
from benchmarks.study.intervals import outcomes
from benchmarks.study.preparation import prepare
from benchmarks.study.report import by_seed, span, table
from benchmarks.study.runs import Run, figures_of
from contextpilot.errors import UserError
from contextpilot.locking import locked

DESIGN = Design(steps=12, test_every=6)
LEARNING_RATE = 4e-4  # The study's choice for every arm.
SEEDS = (1, 2, 3)


def compare(by_speed: dict[str, list[dict[str, Any]]]) -> str:
    """A table of each speed's accuracy and seconds. The differences are paired by task and seed."""
    exact = by_speed["exact"]
    lines = [["warm start", span(outcomes(exact, 0)), by_seed(exact, 0), "", "", ""]]
    for speed, runs in by_speed.items():
        leads = ["" if runs is exact else span(outcomes(runs, at) - outcomes(exact, at), "+") for at in (-1, 1)]
        seconds = fmean(sum(run["steps"]["seconds"]) for run in runs)
        lines.append([speed, span(outcomes(runs, -1)), by_seed(runs, -1), *leads, f"{seconds:.0f}"])
    return table(["accuracy, %", "by seed", "over exact", "the same, halfway", "seconds"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/study"))
    parser.add_argument("--jobs", type=int, choices=range(1, 7), default=2, help="runs at once, of 4 GiB each")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    runs = [Run("test", speed, LEARNING_RATE, seed) for seed in SEEDS for speed in SPEEDS]
    with locked(folder, "--folder"), ThreadPoolExecutor(arguments.jobs) as pool:
        prepare(folder, DESIGN)
        found = list(pool.map(lambda run: figures_of(run, folder, DESIGN), runs))
    print(compare({speed: [run for run in found if run["arm"] == speed] for speed in SPEEDS}))


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
