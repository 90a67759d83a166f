"""Every speed figure beside its baseline. docs/results.md has the methods."""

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
PARTS = ("update", "turns", "retrieval", "engine", "step", "growth")
TARGETS = {
    "update_speedup": 2.5,
    "update_memory_ratio": 1,
    "turn_overhead_speedup": 15,
    "retrieval_speedup": 5,
    "engine_speedup": 6,
    "step_speedup": 3,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object with all details")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="cuda runs the scoring part alone")
    parser.add_argument("--only", nargs="+", choices=(*PARTS, "scoring"), help="run these parts")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)  # In a part's own process.
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    if arguments.device == "cuda" and arguments.only not in (None, ["scoring"]):
        parser.error("only the scoring part runs with --device cuda")
    arguments.only = arguments.only or (["scoring"] if arguments.device == "cuda" else PARTS)
    return arguments


def interpreter() -> str:
    """This one, unless it lacks the project and the quickstart has made an environment."""
    quickstarts = ROOT / ".venv" / "bin" / "python"
    installed = all(importlib.util.find_spec(name) for name in ("torch", "hydra", "tantivy"))
    return sys.executable if installed or not quickstarts.exists() else str(quickstarts)


def run_part(name: str, arguments: argparse.Namespace) -> dict[str, Any] | None:
    """In a process of its own, whose output goes to standard error."""
    with tempfile.NamedTemporaryFile() as result:
        options = ["--only", name, "--device", arguments.device, "--repeats", str(arguments.repeats)]
        command = [interpreter(), "-m", "benchmarks.run", *options, "--into", result.name]
        failed = subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=False).returncode
        return None if failed else json.load(result)


def main() -> int:
    arguments = parse_arguments()
    if arguments.into:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # As in the trainer.
        (name,) = arguments.only
        options = {"device": arguments.device} if name == "scoring" else {}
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
    for name in TARGETS.keys() & report.keys():
        report[name]["target"] = TARGETS[name]
    cores = len(os.sched_getaffinity(0))
    report["run"] = {"cores": cores, "machine": platform.machine(), "repeats": arguments.repeats, "seconds": taken}
    print(json.dumps(report, indent=2) if arguments.json else table(report))
    if failed:
        print(f"These parts failed, for the reasons above: {', '.join(failed)}.", file=sys.stderr)
    return bool(failed)


def table(report: dict[str, Any]) -> str:
    columns = ("median", "min", "max", "target")
    lines: list[tuple[str, ...]] = [("", *columns)]
    lines += [(name, *(str(found.get(c, "")) for c in columns)) for name, found in report.items() if "median" in found]
    return "\n".join(f"{name:28}" + "".join(f"{cell:>9}" for cell in cells) for name, *cells in lines)


if __name__ == "__main__":
    sys.exit(main())
