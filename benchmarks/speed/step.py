"""The passes and the whole step, in one run of the real trainer. It takes each batch as stock verl, exact and fast."""

import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.speed.launching import clean_environment
from benchmarks.speed.model import SCALE, VOCABULARY, describe, make_model
from benchmarks.speed.passes import Passes, Setup, load_verl, one_rank
from benchmarks.speed.timing import ratio, spread
from benchmarks.speed.tuning import peak_megabytes, time_stock_setups
from benchmarks.speed.workload import Workload, prepare, trees
from contextpilot.rollout.rows import Row, build_rows

QUERIES = (4, 3, 3)
"""In each repeat, the first of which has no signal: three in ten."""
SIDES = ("stock", "exact", "fast")
_PASSES = ("old_log_prob", "ref", "adv", "update_actor")
_TUNING_ROWS, _MEMORY_ROWS = 12, 28  # The second fills the largest pack.


def schedule(step: int) -> tuple[int, str]:
    """A step's repeat and side. Step 1 warms up, as repeat 0. Every other repeat has the sides in reverse order."""
    if step == 1:
        return 0, "stock"  # So whatever is still cold costs our sides.
    repeat, place = divmod(step + 1, len(SIDES))
    return repeat, SIDES[place if repeat % 2 else -1 - place]


def queries_in(step: int) -> int:
    repeat, _ = schedule(step)
    return QUERIES[(repeat - 1) % len(QUERIES)] if repeat else 1


def measure(repeats: int) -> dict[str, Any]:
    load_verl()
    with tempfile.TemporaryDirectory() as name:
        workload, model = prepare(Path(name), SCALE, VOCABULARY, max(QUERIES)), make_model()
        model.save_pretrained(workload.tokenizer)
        rows = [build_rows(tree) for tree in trees(replace(workload, tasks=workload.tasks[:repeats]))]
        samples = [sorted(its, key=lambda row: row.prompt + row.response)[:_MEMORY_ROWS] for its in rows]
        stock, tried, memory = _tune(workload, samples)
        steps = _train(Path(name), workload, replace(stock, packed=True), 1 + len(SIDES) * repeats)
    report = ratios({side: [step for step in steps[1:] if schedule(step["step"])[1] == side] for side in SIDES})
    shape = describe(model.config, [len(row.prompt) + len(row.response) for its in rows for row in its])
    report["update_speedup"] |= {"model": shape, "baseline": asdict(stock), "baselines_tried": tried}
    return report | {"update_memory_ratio": memory}


def ratios(by_side: dict[str, list[Any]]) -> dict[str, Any]:
    """The figures, from the metrics of each side's steps."""
    for stock, *ours in zip(*by_side.values(), strict=True):
        # The weights hardly move, so the KL term is 0 and even `fast` has the same gradient.
        for name in ("scoring/row_tokens", "actor/grad_norm"):
            if not all(math.isclose(step[name], stock[name], rel_tol=1e-3) for step in ours):
                raise RuntimeError(f"The sides of a repeat differ in {name}, so they did not do the same work")
        if round(stock["rollout/no_signal_share"] * stock["rollout/queries"]) != 1:
            raise RuntimeError("A repeat is to have just one query with no signal")

    def times(side: str, phases: Sequence[str]) -> list[float]:
        return [sum(step.get(f"timing_s/{phase}", 0) for phase in phases) for step in by_side[side]]

    def compared(baseline: list[float], side: str, phases: Sequence[str]) -> dict[str, Any]:
        ours = times(side, phases)
        overall = round(sum(baseline) / sum(ours), 3)
        return ratio(baseline, ours) | {
            "overall": overall,
            "baseline_seconds": spread(baseline),
            "seconds": spread(ours),
        }

    def of_fast(name: str) -> list[float]:
        return [step[name] for step in by_side["fast"]]

    tokens = {name: of_fast(f"scoring/{name}") for name in ("row_tokens", "distinct_tokens", "trained_tokens")}
    counts = {name: sum(values) for name, values in tokens.items()}
    counts["no_signal_share"] = round(fmean(of_fast("rollout/no_signal_share"), of_fast("rollout/queries")), 3)
    phases = {side: {name: round(sum(times(side, [name])), 1) for name in ("gen", *_PASSES)} for side in SIDES}
    tuned = times("stock", ["update_actor"])  # All that is left of verl's passes in bypass mode with no KL term.
    # verl's `filter_groups` would also spare it the queries with no signal, at the price of more rollouts.
    filtered = [seconds * share for seconds, share in zip(tuned, of_fast("scoring/update_share"), strict=True)]
    with_filter = {"with_filter_groups": ratio(filtered, times("fast", _PASSES))}
    return {
        "update_speedup": compared(times("stock", _PASSES), "exact", _PASSES),
        "update_bound": ratio(tokens["row_tokens"], tokens["distinct_tokens"]) | counts,
        # Both sides train on the same tokens with an advantage.
        "fast_update_speedup": compared(times("stock", _PASSES), "fast", _PASSES),
        "fast_over_tuned_verl": compared(tuned, "fast", _PASSES) | with_filter,
        "step_speedup": compared(times("stock", ["step"]), "fast", ["step"]) | {"phase_seconds": phases},
    }


def _tune(workload: Workload, samples: Sequence[Sequence[Row]]) -> tuple[Setup, list[Any], dict[str, Any]]:
    """Stock verl's fastest setup, all that were tried, and the ratio of peak memory on each sample."""
    model, longest_row = workload.tokenizer, workload.settings.limits.longest_row(False)
    with one_rank():
        times = time_stock_setups(model, longest_row, lambda passes: passes.all_three(samples[0][:_TUNING_ROWS]))
        stock = min(times, key=times.__getitem__)
        peaks = []
        for setup in (stock, replace(stock, packed=True)):
            passes = Passes(model, setup)
            passes.all_three(samples[0][:1])  # Makes the optimizer's state.
            peaks.append([peak_megabytes(passes, rows) for rows in samples])
    tried = [asdict(setup) | {"seconds": round(taken, 2)} for setup, taken in times.items()]
    large, small = peaks
    return stock, tried, ratio(small, large) | {"baseline_megabytes": spread(large), "megabytes": spread(small)}


def _train(folder: Path, workload: Workload, setup: Setup, steps: int) -> list[Any]:
    settings = [
        *setup.overrides(),
        *workload.overrides,
        "data.shuffle=false",
        "trainer.logger=[wandb]",
        "actor_rollout_ref.rollout.agent.agent_loop_manager_class=benchmarks.speed.step_sides.Manager",
        "contextpilot.training.optimizer_steps=1",  # `SwitchingTrainer` sets them for each step.
        "contextpilot.training.saved_trees=0",
        "actor_rollout_ref.actor.optim.lr=1e-12",
    ]
    variables = clean_environment(
        MODEL_PATH=workload.tokenizer,
        TRAIN_FILE=workload.task_file,
        VAL_FILE=workload.task_file,
        TRAIN_BATCH_SIZE=len(workload.tasks),
        TOTAL_TRAINING_STEPS=steps,
        TOTAL_EPOCHS=steps,
        VAL_BEFORE_TRAIN=False,
        TEST_FREQ=-1,
        SAVE_FREQ=-1,
    )
    command = [sys.executable, "-m", "benchmarks.speed.step_launch", *settings]
    subprocess.run(command, cwd=folder, env=variables, check=True)
    (log,) = folder.rglob("metrics.jsonl")
    return [json.loads(line) for line in log.read_text().splitlines()]
