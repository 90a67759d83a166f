"""The warm start, and the tasks: one set for training, one for tuning and one for the test."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.study.commands import contextpilot
from benchmarks.study.design import KINDS, WARM_ACCURACY, WARM_KINDS, Design
from benchmarks.study.playing import solved
from contextpilot.errors import UserError

_WARM_TRIES = 8


def warm_model(folder: Path) -> Path:
    return folder / "warm" / "sft" / "final"


def task_file(folder: Path, name: str) -> Path:
    """Tuning and test tasks come from the split that shares no fact with training."""
    return folder / name / ("val.parquet" if name in ("tuning", "test") else "train.parquet")


def prepare(folder: Path, design: Design) -> None:
    """Writes the tasks, and makes a warm start that leaves room to learn.

    So small a model finds how to copy a word abruptly, and whether it has by the end can hang on rounding. So seeds
    are tried in turn, and each warm start that is out of range is set aside.
    """
    if (folder / "runs").exists():
        return  # They began from the warm start that is there, whatever it would score today.
    _write_tasks(task_file(folder, "warm"), 0, WARM_KINDS, design.warm_tasks)
    _write_tasks(task_file(folder, "train"), 1, KINDS, design.train_tasks)
    _write_tasks(task_file(folder, "tuning"), 2, KINDS, design.held_out_tasks)
    _write_tasks(task_file(folder, "test"), 3, KINDS, design.held_out_tasks)
    wanted = " to ".join(f"{share:.0%}" for share in WARM_ACCURACY)
    for seed in range(design.warm_seed, design.warm_seed + _WARM_TRIES):
        if (aside := folder / "warm" / f"out-of-range-{seed}").exists():
            continue
        if not warm_model(folder).is_dir():
            _warm_start(folder, seed)
        accuracy = solved(warm_model(folder), task_file(folder, "tuning")).count("1") / design.held_out_tasks
        print(f"The warm start of seed {seed} solves {accuracy:.0%} of the tuning tasks; {wanted} will do", flush=True)
        if WARM_ACCURACY[0] <= accuracy <= WARM_ACCURACY[1]:
            return
        warm_model(folder).parent.rename(aside)
    raise UserError(f"No warm start solved {wanted} of the tuning tasks. Try another --warm-seed, in another --folder.")


def _warm_start(folder: Path, seed: int) -> None:
    warm = folder / "warm"
    variables = {"DATA_DIR": warm, "SAVE_DIR": warm, "MONITOR_DIR": warm / "monitor", "ROLLOUT_SEED": seed}
    contextpilot(["sft", "recipe=quickstart"], warm / "sft.log", **variables)


def _write_tasks(file: Path, seed: int, kinds: Sequence[str], count: int) -> None:
    if file.exists():
        return
    options = {"seed": seed, "kinds": f"[{','.join(kinds)}]", "train_tasks": 1, "val_tasks": 1}
    options[f"{file.stem}_tasks"] = count
    overrides = [f"contextpilot.synth.{name}={value}" for name, value in options.items()]
    contextpilot(["data", "synth", file.parent, "agent=tiny", *overrides], file.parent / "synth.log")
