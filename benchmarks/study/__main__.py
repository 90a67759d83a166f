"""`python -m benchmarks.study`. The same command goes on where an earlier one stopped."""

import argparse
import importlib.util
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from benchmarks.study.design import ARMS, KINDS, PLAIN, TRAINING, WARM_KINDS, Design
from benchmarks.study.preparation import prepare
from benchmarks.study.runs import Run, figures_of, greedy_outcomes
from contextpilot.errors import UserError
from contextpilot.files import CONFIG_DIR, write_text
from contextpilot.locking import locked


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Compare each method with plain GRPO at equal generated tokens.")
    parser.add_argument("--folder", type=Path, default=Path("runs/study"))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--warm-seed", type=int, default=Design.warm_seed, help="the first to try for the warm start")
    parser.add_argument("--jobs", type=int, default=min(2, os.cpu_count() or 1), help="runs at once, of 4 GiB each")
    arguments = parser.parse_args()
    if min(arguments.seeds, arguments.jobs) < 1:
        parser.error("--seeds and --jobs must be at least 1")
    arguments.arms = list(dict.fromkeys([PLAIN, *arguments.arms]))
    return arguments


def run_study(folder: Path, design: Design, arms: list[str], seeds: int, jobs: int) -> dict[str, Any]:
    fixed = asdict(design) | {"overrides": [*TRAINING], "warm_kinds": [*WARM_KINDS], "kinds": [*KINDS]}
    # With the methods' own files, so that runs of a method that has since changed are not taken for its results.
    fixed["arms"] = {arm: [*overrides] for arm, overrides in ARMS.items()}
    fixed["methods"] = {path.stem: yaml.safe_load(path.read_text()) for path in CONFIG_DIR.glob("train/method/*.yaml")}
    if (record := folder / "design.json").exists() and json.loads(record.read_text()) != fixed:
        raise UserError(f"{folder} holds a study of another design. Choose another --folder.")
    write_text(record, json.dumps(fixed))
    prepare(folder, design)

    def all_of(runs: list[Run]) -> list[dict[str, Any]]:
        with ThreadPoolExecutor(jobs) as pool:
            return list(pool.map(lambda run: figures_of(run, folder, design), runs))

    tuning = all_of([Run("tuning", arm, rate, design.tuning_seed) for rate in design.learning_rates for arm in arms])
    # A rate is judged halfway and at the end. Of two that solve as many tuning tasks, the earlier wins.
    ranked = sorted(tuning, key=lambda run: -sum(each["solved"].count("1") for each in run["validations"]))
    rates = {run["arm"]: run["learning_rate"] for run in reversed(ranked)}
    tests = [Run("test", arm, rates[arm], seed) for seed in range(1, seeds + 1) for arm in arms]
    tested = [found | {"greedy": greedy_outcomes(folder, run)} for run, found in zip(tests, all_of(tests), strict=True)]
    return {"design": fixed, "warm_start_greedy": greedy_outcomes(folder), "runs": tuning + tested}


def main() -> None:
    arguments = parse_arguments()
    if not importlib.util.find_spec("matplotlib"):
        raise UserError("The study's plot needs matplotlib: bash sh/install.sh train,study")
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, "--folder"):
        design = Design(arguments.warm_seed)
        figures = run_study(folder, design, arguments.arms, arguments.seeds, arguments.jobs)
    from benchmarks.study.report import write_report

    print(write_report(figures, folder))


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
