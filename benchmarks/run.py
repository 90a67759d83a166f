"""Every speed figure beside its baseline. docs/speed.md has the methods."""

import argparse
import importlib
import importlib.util
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PARTS = ("step", "tokens", "sft", "engine")
FURTHER_PARTS = ("bare", "growth")
TARGETS = {
    "update_speedup": 1.6,
    "update_memory_ratio": 1,
    "fast_update_speedup": 4,
    "fast_over_tuned_verl": 2.5,
    "step_speedup": 2,
    "engine_over_vllm": 1.5,
    "sft_speedup": 2,
}
_SHARE_OF_BOUND = 0.95  # `update_speedup` is also to reach this much of `update_bound`.
_LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "bash", "-c", 'ip link set lo up && exec "$@"', "bash"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object with all details")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="cuda runs the part `bare` alone")
    parser.add_argument("--only", nargs="+", choices=(*PARTS, *FURTHER_PARTS), help="run these parts")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)  # In a part's own process.
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    if arguments.device == "cuda" and arguments.only not in (None, ["bare"]):
        parser.error("only the part `bare` runs with --device cuda")
    if {"bare", "step"} <= set(arguments.only or ()):
        parser.error("`bare` and `step` give the same figures against different baselines: run one at a time")
    arguments.only = arguments.only or (["bare"] if arguments.device == "cuda" else PARTS)
    return arguments


def interpreter(part: str) -> str:
    """This one if it has what the part needs, and else that of .venv, which is installed if need be."""
    needed = ("torch", "transformers") if part == "bare" else ("verl", "tantivy")
    if all(map(importlib.util.find_spec, needed)):
        return sys.executable
    subprocess.run(["bash", ROOT / "sh/install.sh"], stdout=sys.stderr, check=True)
    return str(ROOT / ".venv/bin/python")


def run_part(name: str, arguments: argparse.Namespace) -> dict[str, Any] | None:
    """Run a part in a process of its own, whose output goes to standard error. Returns None if it fails."""

    def succeeds(*command: str, **variables: str) -> bool:
        return not subprocess.run(command, cwd=ROOT, env=os.environ | variables, stdout=sys.stderr).returncode

    launcher, variables = [interpreter(name)], {}
    if name == "engine":
        if not succeeds(*launcher, "-c", "from benchmarks.speed.engine import prepare; prepare()"):
            return None
        # vLLM's worker listens on every interface, so it gets a network with nothing but loopback.
        if succeeds("bash", "-c", '"$@" 2>/dev/null', "bash", *_LOOPBACK_ONLY, "true"):
            launcher, variables = [*_LOOPBACK_ONLY, *launcher], {"HF_HUB_OFFLINE": "1"}
        else:
            print("No network namespace can be made here, so vLLM runs on this machine's network.", file=sys.stderr)
    with tempfile.NamedTemporaryFile() as result:
        options = ["--only", name, "--device", arguments.device, "--repeats", str(arguments.repeats)]
        command = [*launcher, "-m", "benchmarks.run", *options, "--into", result.name]
        return json.load(result) if succeeds(*command, **variables) else None


def main() -> int:
    arguments = parse_arguments()
    if arguments.into:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # As in the trainer.
        (name,) = arguments.only
        options = {"device": arguments.device} if name == "bare" else {}
        figures = importlib.import_module(f"benchmarks.speed.{name}").measure(arguments.repeats, **options)
        arguments.into.write_text(json.dumps(figures))
        return 0

    report: dict[str, Any] = {}
    taken, failed = {}, []
    for name in arguments.only:
        print(f"=== {name} ===", file=sys.stderr, flush=True)
        start = time.monotonic()
        if (figures := run_part(name, arguments)) is None:
            failed.append(name)
        report |= figures or {}
        taken[name] = round(time.monotonic() - start)
    add_targets(report)
    cores = len(os.sched_getaffinity(0))
    report["run"] = {"cores": cores, "machine": platform.machine(), "repeats": arguments.repeats, "seconds": taken}
    print(json.dumps(report, indent=2) if arguments.json else table(report))
    if failed:
        print(f"These parts failed, for the reasons above: {', '.join(failed)}.", file=sys.stderr)
    return bool(failed)


def add_targets(report: dict[str, Any]) -> None:
    for name in TARGETS.keys() & report.keys():
        report[name]["target"] = TARGETS[name]
    if "update_bound" in report:
        near_bound = round(_SHARE_OF_BOUND * report["update_bound"]["median"], 3)
        report["update_speedup"]["target"] = max(TARGETS["update_speedup"], near_bound)


def table(report: dict[str, Any]) -> str:
    columns = ("median", "min", "max", "target")
    lines: list[tuple[str, ...]] = [("", *columns)]
    lines += [(name, *(str(found.get(c, "")) for c in columns)) for name, found in report.items() if "median" in found]
    return "\n".join(f"{name:28}" + "".join(f"{cell:>9}" for cell in cells) for name, *cells in lines)


if __name__ == "__main__":
    sys.exit(main())
