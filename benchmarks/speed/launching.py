"""The environment for a trainer that a benchmark launches."""

import os
from pathlib import Path

from contextpilot.settings.loading import environment

ROOT = Path(__file__).parents[2]


def clean_environment(**variables: object) -> dict[str, str]:
    """Without what a shell or a .env file holds for the user's own runs. Workers can import the benchmarks."""
    theirs = {*environment.TRAIN, *environment.SFT, "PREFLIGHT_ONLY", "RAY_ADDRESS"}
    kept = {name: value for name, value in os.environ.items() if name not in theirs}
    ours = {"ENV_FILE": os.devnull, "PYTHONPATH": ROOT, "WANDB_MODE": "disabled", **variables}
    return kept | {name: str(value) for name, value in ours.items()}
