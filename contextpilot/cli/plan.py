"""`contextpilot plan`: what a training run on GPUs would cost."""

import argparse
import json
import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from contextpilot.cli.extras import require_training_extra
from contextpilot.cli.options import add_settings_options, print_settings

if TYPE_CHECKING:
    from contextpilot.planning.plan import Plan

_SPEEDS = ("exact", "fast")


def add_commands(commands: Any) -> None:
    summary = "say what `train` would take on GPUs: memory, disk and time"
    details = f"{summary}. It takes the settings of `train`, and needs only the config.json in MODEL_PATH"
    parser = commands.add_parser("plan", help=summary, description=details)
    add_settings_options(parser)
    parser.add_argument("--gpu-gib", type=_gib, default=80.0, metavar="GIB", help="one GPU's memory (default: 80)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_plan)


def _gib(text: str) -> float:
    try:
        gib = float(text)
    except ValueError:
        gib = math.nan
    if not 0 < gib < 2**20:
        raise argparse.ArgumentTypeError(f"must be a GPU's memory in GiB, such as 80, not {text!r}")
    return gib


def _plan(arguments: argparse.Namespace) -> None:
    require_training_extra("Planning", "verl")  # For its configs: it is not imported.
    from contextpilot.planning.plan import make_plan, with_speeds
    from contextpilot.settings.loading.compose import read_settings, resolved
    from contextpilot.training.config import compose_train

    config = compose_train(arguments.overrides)
    if arguments.cfg or arguments.resolve:
        print_settings(config, arguments)
        return
    read_settings(config)  # Refuses invalid settings.
    by_speed = {speed: resolved(compose_train([*arguments.overrides, f"speed={speed}"])) for speed in _SPEEDS}
    plan = with_speeds(make_plan(resolved(config), arguments.gpu_gib), by_speed)
    print(json.dumps(asdict(plan), indent=2) if arguments.json else "\n\n".join(_paragraphs(plan)))


def _paragraphs(plan: "Plan") -> list[str]:
    heading = (
        f"{plan.parameters / 1e9:.2f}B parameters, {plan.trained_parameters / 1e9:.2f}B of them trained, "
        f"on {plan.ranks} x {plan.gpu_gib:g} GiB"
    )
    speeds = " and ".join(
        f"{minutes:.1f} min with speed={name}" for name, minutes in plan.step_minutes_by_speed.items()
    )
    estimate = f"A step is estimated at {speeds}, if 30% of the queries have no signal."
    return [heading, _table(plan), estimate, _verdict(plan), *(f"Warning: {warning}" for warning in plan.warnings)]


def _table(plan: "Plan") -> str:
    phases = ", ".join(f"{phase} {seconds}" for phase, seconds in plan.phase_seconds.items())
    rows = [
        ("A rank's peak", "peak_gib", "GiB", f"tensors, with micro-batches of {plan.micro_batch_tokens:,} tokens"),
        ("Beside it", "allowance_gib", "GiB", "CUDA, NCCL and a sleeping vLLM"),
        ("Host memory", "host_gib", "GiB", "at least, on each node"),
        ("KV cache", "kv_cache_gib", "GiB", f"on each GPU; {plan.kv_cache_tokens:,} tokens a replica"),
        ("A checkpoint", "checkpoint_gib", "GiB", "saving needs room for one more than are kept"),
        ("A step", "step_minutes", "min", f"on H100s; in seconds: {phases}"),
    ]
    if plan.steps:
        rows.append(("The run", "run_hours", "h", f"{plan.steps} steps, without validation"))
    return "\n".join(
        f"{label:14}{getattr(plan, field):7.1f} {unit:5}{plan.basis[field]:11}{remark}"
        for label, field, unit, remark in rows
    )


def _verdict(plan: "Plan") -> str:
    spare = plan.gpu_gib - plan.peak_gib - plan.allowance_gib
    if plan.fits:
        return f"The run fits, with {spare:.1f} GiB to spare on each GPU."
    lines = [f"The run does not fit: each GPU lacks {-spare:.1f} GiB."]
    for change in plan.changes:
        lines.append(f"It would with {change.description}, at a peak of {change.peak_gib:.1f} GiB:")
        lines.append(f"    {' '.join(change.overrides)}")
    if not plan.changes:
        lines.append("No change of settings that was tried is enough: it takes larger GPUs or a smaller model.")
    return "\n".join(lines)
