"""`python -m benchmarks.study.speeds`: does `speed=fast` learn as much as `exact`, and sooner?

The study runs at `fast`. This repeats its plain GRPO at `exact`, once it has ended. The same command resumes.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from benchmarks.study.design import PLAIN, Design
from benchmarks.study.intervals import Runs, outcomes
from benchmarks.study.report import arms_of, span, table
from benchmarks.study.runs import Run, figures_of
from contextpilot.errors import UserError
from contextpilot.files import read_text
from contextpilot.locking import locked


def compare(by_speed: dict[str, Runs]) -> str:
    """A table of each speed's accuracy and seconds. The difference is paired by task and seed."""
    exact, lines = by_speed["exact"], []
    for speed, runs in by_speed.items():
        lead = "" if runs is exact else span(outcomes(runs, -1) - outcomes(exact, -1), "+")
        seconds = fmean(sum(run["steps"]["seconds"]) for run in runs)
        lines.append([speed, span(outcomes(runs, -1)), lead, f"{seconds:.0f}"])
    return table(["accuracy, %", "over exact", "seconds"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/study"))
    parser.add_argument("--seeds", type=int, choices=range(1, 6), default=4)
    parser.add_argument("--jobs", type=int, choices=range(1, 6), default=2, help="runs at once, of 4 GiB each")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    figures = json.loads(read_text(folder / "figures.json", "the study's figures"))
    fast = arms_of(figures, "test")[PLAIN][: arguments.seeds]
    runs = [Run("test", PLAIN, run["learning_rate"], run["seed"], speed="exact") for run in fast]
    with locked(folder, "--folder"), ThreadPoolExecutor(arguments.jobs) as pool:
        exact = list(pool.map(lambda run: figures_of(run, folder, Design()), runs))
    print(compare({"exact": exact, "fast": fast}))


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
