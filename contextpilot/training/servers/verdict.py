"""The verdict of sh/check_vllm.sh: whether a finished run changed its weights, and its servers followed them."""

import json
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from contextpilot.files import expand_home

# In half precision, two implementations of one model differ by a few hundredths through rounding alone.
_FP32_TOLERANCE, _HALF_TOLERANCE = 1e-3, 0.1


def sync_tolerance(config: Any) -> float:
    """Return the largest `rollout/sync_gap` that rounding explains. `config` is verl's `actor_rollout_ref`."""
    precision = config.actor.fsdp_config.get("mixed_precision") or {}
    of_servers = OmegaConf.select(config.rollout, "engine_kwargs.embedded.precision", default=config.rollout.dtype)
    is_fp32 = {of_servers, precision.get("param_dtype")} <= {"fp32", "float32"}
    return _FP32_TOLERANCE if is_fp32 else _HALF_TOLERANCE


def main(settings_file: Path) -> int:
    config = OmegaConf.load(settings_file)
    lines = (expand_home(config.paths.monitor_dir) / "metrics.jsonl").read_text().splitlines()
    records = [record for record in map(json.loads, lines) if record["experiment"] == config.trainer.experiment_name]
    # Where a resume has repeated a step, the later line holds.
    steps = {record["step"]: record for record in records if record["actor/optimizer_steps"]}
    for step, metrics in steps.items():
        names = ("rollout/sync_gap", "rollout/logprob_gap_max", "rollout/prefix_cache_hit_rate", "actor/grad_norm")
        print(f"Step {step}:", ", ".join(f"{name} {metrics[name]:.3g}" for name in names if name in metrics))

    problem = find_problem(steps, sync_tolerance(config.actor_rollout_ref))
    print(f"FAILED: {problem}" if problem else "PASSED: the weights changed, and vLLM sampled from the new ones.")
    return int(problem is not None)


def find_problem(steps: Mapping[int, Mapping[str, float]], tolerance: float) -> str | None:
    """Return why the metrics of these steps do not show a working run, if they don't."""
    if not all(math.isfinite(metrics["actor/grad_norm"]) for metrics in steps.values()):
        return "a gradient was not finite, so verl skipped its update."
    if not all(metrics["rollout/sync_gap"] <= tolerance for metrics in steps.values()):
        return f"vLLM did not follow the trainer's weights: rollout/sync_gap should be under {tolerance:g}."
    followed = [metrics for step, metrics in steps.items() if step + 1 in steps]
    needed = ("rollout/has_signal", "actor/grad_norm", "actor/lr")
    if not any(all(metrics[name] > 0 for name in needed) for metrics in followed):
        return "no step before the last changed the weights. That takes an advantage and a learning rate."
    return None


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
