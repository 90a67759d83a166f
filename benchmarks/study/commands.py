"""Runs the project's own commands, each with its log."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.speed.launching import clean_environment
from contextpilot.errors import UserError


def contextpilot(arguments: Sequence[object], log: Path, **variables: object) -> None:
    """On one thread, so that runs side by side don't contend."""
    log.parent.mkdir(parents=True, exist_ok=True)
    environment = clean_environment(CONTEXTPILOT_CPU_THREADS=1, OMP_NUM_THREADS=1, **variables)
    command = [sys.executable, "-m", "contextpilot", *map(str, arguments)]
    with log.open("w") as file:
        if subprocess.run(command, env=environment, stdout=file, stderr=file, check=False).returncode:
            raise UserError(f"contextpilot {arguments[0]} failed; see {log}.")
