"""One run of the trainer, and its figures. A finished run is kept; one that was cut off starts again."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.study.commands import contextpilot
from benchmarks.study.design import AGENT, ARMS, SHORTCUTS, SPEEDS, TRAINING, Design
from benchmarks.study.playing import solved
from benchmarks.study.preparation import warm_model
from contextpilot.files import write_text
from contextpilot.rollout.tree import Tree


@dataclass(frozen=True)
class Run:
    stage: str
    """`tuning` or `test`: the tasks that it is validated on."""
    arm: str
    learning_rate: float
    seed: int

    @property
    def name(self) -> str:
        return f"{self.stage}-{self.arm}-{self.learning_rate:g}-{self.seed}"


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
        write_text(kept, solved(model, folder / "test.parquet", greedy=True))
    return kept.read_text()


def _train(run: Run, folder: Path, home: Path, design: Design) -> None:
    tuning = run.stage == "tuning"
    overrides = [
        *_arm_overrides(run.arm),
        f"actor_rollout_ref.actor.optim.lr={run.learning_rate}",
        f"+study.tokens_per_step={design.tokens_per_step}",
    ]
    steps = design.tuning_steps if tuning else design.steps
    contextpilot(
        ["train", "recipe=quickstart", *AGENT, *overrides],
        home / "train.log",
        MODEL_PATH=warm_model(folder),
        TRAIN_FILE=folder / "train.parquet",
        VAL_FILE=folder / ("tuning.parquet" if tuning else "test.parquet"),
        SAVE_DIR=home / "saved",
        MONITOR_DIR=home / "monitor",
        ROLLOUT_SEED=run.seed,
        TRAIN_BATCH_SIZE=design.most_queries,
        TOTAL_TRAINING_STEPS=steps,
        SAVE_FREQ=steps,
        TEST_FREQ=steps if tuning else design.test_every,
        VAL_BEFORE_TRAIN=not tuning,
    )


def _arm_overrides(arm: str) -> list[str]:
    if arm in SPEEDS:
        # The study's own shortcuts would hide the difference.
        return [f"speed={arm}", *(each for each in TRAINING if each not in SHORTCUTS)]
    branching, credit = ARMS[arm]
    return [*TRAINING, f"contextpilot.rollout.branching={branching}", f"contextpilot.rollout.credit={credit}"]


def _collect(monitor: Path) -> dict[str, Any]:
    steps = [_step(json.loads(line)) for line in (monitor / "metrics.jsonl").read_text().splitlines()]
    validations = []
    for path in sorted((monitor / "valid_logs").iterdir()):
        summary = json.loads(path.read_text())
        trees = map(Tree.load, sorted((monitor / "validation_data").glob(f"{path.stem}_*.json")))
        names = [name for name in summary if name in ("step", "turns", "peak_tokens", "cleanups") or "calls/" in name]
        outcomes = "".join(str(int(bool(tree.nodes[-1].correct))) for tree in trees)
        validations.append({name: round(summary[name], 3) for name in names} | {"solved": outcomes})
    return {"steps": {name: [step[name] for step in steps] for name in steps[0]}, "validations": validations}


def _step(metrics: dict[str, Any]) -> dict[str, float]:
    queries = round(metrics["scoring/row_tokens"] / metrics["scoring/row_length/mean"] / metrics["rollout/rows"])
    return {
        "queries": queries,
        "generated_tokens": round(queries * metrics["rollout/sampled_tokens"]),
        "trained_tokens": round(metrics["scoring/trained_tokens"]),
        "seconds": round(metrics["timing_s/step"], 1),
        "accuracy": round(metrics["rollout/accuracy"], 3),
        "no_signal_share": round(metrics["rollout/no_signal_share"], 3),
    }
