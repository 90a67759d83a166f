"""Runs the project's commands as a user would."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from contextpilot.config import environment
from contextpilot.rollout.tree import Tree

ROOT = Path(__file__).parents[2]


def run(*command, cwd, check=True, timeout=600, **variables):
    """Returns the finished process, with both of its streams in `stdout`."""
    inherited = {name: value for name, value in os.environ.items() if name not in environment.TRAIN}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = inherited | {"PATH": path, "ENV_FILE": os.devnull, "WANDB_MODE": "offline"}
    env |= {name: str(value) for name, value in variables.items()}
    arguments = [str(argument) for argument in command]
    with subprocess.Popen(
        arguments, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, process_group=0
    ) as process:
        try:
            output = process.communicate(timeout=timeout)[0]
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert not (check and process.returncode), output[-8000:]
    return subprocess.CompletedProcess(arguments, process.returncode, output)


def recipe(*overrides, name="run_qwen3-8b.sh", **options):
    return run("bash", ROOT / "sh" / name, *overrides, **options)


def logged_steps(monitor):
    return [json.loads(line) for line in (monitor / "metrics.jsonl").read_text().splitlines()]


def saved_trees(folder):
    return [Tree.load(path) for path in sorted(folder.glob("*.json"))]
