"""One run of the trainer, and its figures. A finished run is kept; one that was cut off starts again."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.study.commands import contextpilot
from benchmarks.study.design import ARMS, TRAINING, Design
from benchmarks.study.playing import solved
from benchmarks.study.preparation import task_file, warm_model
from contextpilot.files import write_text
from contextpilot.rollout.tree import Tree


@dataclass(frozen=True)
class Run:
    stage: str
    """`tuning` or `test`: the tasks that it is validated on."""
    arm: str
    learning_rate: float
    seed: int
    speed: str = "fast"

    @property
    def name(self) -> str:
        return f"{self.stage}-{self.arm}-{self.speed}-{self.learning_rate:g}-{self.seed}"


def figures_of(run: Run, folder: Path, design: Design) -> dict[str, Any]:
    home = folder / "runs" / run.name
    if not (kept := home / "figures.json").exists():
        if home.exists():
            shutil.rmtree(home)
        print(f"Running {run.name}\n", end="", flush=True)  # One write, since runs start together.
        _train(run, folder, home, design)
        write_text(kept, json.dumps(vars(run) | _collect(home / "monitor")))
    return json.loads(kept.read_text())


def greedy_outcomes(folder: Path, run: Run | None = None) -> str:
    """Of a run's final model, or of the warm start, on the test tasks."""
    home = folder / "runs" / run.name if run else folder / "warm"
    if not (kept := home / "greedy.txt").exists():
        model = home / "saved" / "final" if run else warm_model(folder)
        write_text(kept, solved(model, task_file(folder, "test"), greedy=True))
    return kept.read_text()


def _train(run: Run, folder: Path, home: Path, design: Design) -> None:
    tuning = run.stage == "tuning"
    overrides = [
        *TRAINING,
        *ARMS[run.arm],
        f"speed={run.speed}",
        f"actor_rollout_ref.actor.optim.lr={run.learning_rate}",
        f"+study.tokens_per_step={design.tokens_per_step}",
    ]
    contextpilot(
        ["train", *overrides],
        home / "train.log",
        MODEL_PATH=warm_model(folder),
        TRAIN_FILE=task_file(folder, "train"),
        VAL_FILE=task_file(folder, run.stage),
        SAVE_DIR=home / "saved",
        MONITOR_DIR=home / "monitor",
        ROLLOUT_SEED=run.seed,
        TRAIN_BATCH_SIZE=design.most_queries,
        TOTAL_TRAINING_STEPS=design.steps,
        SAVE_FREQ=design.steps,
        TEST_FREQ=design.steps // 2 if tuning else design.test_every,
        VAL_BEFORE_TRAIN=not tuning,
    )


def _collect(monitor: Path) -> dict[str, Any]:
    steps = [_step(json.loads(line)) for line in (monitor / "metrics.jsonl").read_text().splitlines()]
    validations = []
    for path in sorted((monitor / "valid_logs").iterdir()):
        trees = map(Tree.load, sorted((monitor / "validation_data").glob(f"{path.stem}_*.json")))
        outcomes = "".join(str(int(bool(tree.nodes[-1].correct))) for tree in trees)
        validations.append({"step": json.loads(path.read_text())["step"], "solved": outcomes})
    return {"steps": {name: [step[name] for step in steps] for name in steps[0]}, "validations": validations}


def _step(metrics: dict[str, Any]) -> dict[str, float]:
    queries = metrics["rollout/queries"]
    branches = queries * metrics["rollout/branches"]
    counts = {
        "queries": queries,
        "silent_queries": queries * metrics["rollout/no_signal_share"],
        "branches": branches,
        "repeated_branches": branches * metrics["rollout/repeated_branch_share"],
        "generated_tokens": metrics["rollout/generated_tokens"],
        "trained_tokens": metrics["scoring/trained_tokens"],
    }
    return {name: round(count) for name, count in counts.items()} | {"seconds": round(metrics["timing_s/step"], 1)}
