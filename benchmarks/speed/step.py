"""`step_speedup`: whole steps of the real trainer, on one query each. `step_sides` has what the baseline turns off."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.speed.launching import clean_environment
from benchmarks.speed.model import scaled_workload
from benchmarks.speed.timing import ratio, spread
from benchmarks.speed.workload import token_counts
from contextpilot.tasks.task import Task
from contextpilot.tasks.writer import task_row, write_rows

_PHASES = {"rollouts": ("gen",), "passes": ("old_log_prob", "ref", "update_actor")}
_TOKENS = ("scoring/row_tokens", "scoring/trained_tokens", "rollout/sampled_tokens")


def is_baseline(step: int) -> bool:
    """Step 1 warms up. Each repeat is then two steps, and every other one has them in reverse order."""
    return step % 4 in (1, 2) and step > 1


def measure(repeats: int) -> dict[str, Any]:
    repeats = max(1, 2 * repeats // 3)  # A baseline step takes minutes.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        workload, shape, trees = scaled_workload(folder, repeats + 1)
        tasks = [workload.tasks[-1], *(task for task in workload.tasks[:-1] for _ in range(2))]
        write_rows((_row(task, step) for step, task in enumerate(tasks)), folder / "steps.parquet")
        _train(folder, workload.tokenizer, len(tasks), workload.overrides)
        (log,) = folder.rglob("metrics.jsonl")
        steps = [json.loads(line) for line in log.read_text().splitlines()][1:]
    slow, fast = ([step for step in steps if step["scoring/packed"] == packed] for packed in (0, 1))
    if any(one[name] != other[name] for one, other in zip(slow, fast, strict=True) for name in _TOKENS):
        raise RuntimeError("The two sides of a repeat trained on different trees")

    def figures(phases: tuple[str, ...]) -> dict[str, Any]:
        times = [[sum(step[f"timing_s/{phase}"] for phase in phases) for step in side] for side in (slow, fast)]
        return ratio(*times) | {"baseline_seconds": spread(times[0]), "seconds": spread(times[1])}

    by_phase = {name: figures(phases) for name, phases in _PHASES.items()}
    return {"step_speedup": figures(("step",)) | by_phase | {"model": shape, **token_counts(trees[:-1])}}


def _row(task: Task, step: int) -> dict[str, Any]:
    fields = {"question": task.question, "answer": task.answer, "source": task.source}
    return task_row(task_id=f"{task.id}@{step}", document=task.document.read(), **fields)


def _train(folder: Path, model: Path, steps: int, overrides: list[str]) -> None:
    settings = [
        "device=cpu",
        "data.shuffle=false",
        "trainer.logger=[wandb]",
        "contextpilot.training.optimizer_steps=1",
        "contextpilot.training.saved_trees=0",
        "actor_rollout_ref.actor.ppo_max_token_len_per_gpu=4096",
    ]
    files = dict.fromkeys(("TRAIN_FILE", "VAL_FILE"), folder / "steps.parquet")
    schedule = {"TOTAL_TRAINING_STEPS": steps, "VAL_BEFORE_TRAIN": False, "TEST_FREQ": -1, "SAVE_FREQ": -1}
    variables = clean_environment(MODEL_PATH=model, TRAIN_BATCH_SIZE=1, **files, **schedule)
    command = [sys.executable, "-m", "benchmarks.speed.step_launch", *settings, *overrides]
    subprocess.run(command, cwd=folder, env=variables, check=True)
