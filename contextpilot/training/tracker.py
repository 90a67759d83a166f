"""What we add to verl's tracker for wandb: curves that go on after a resume, and tables of sample episodes."""

import logging
import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

from contextpilot.rollout.metrics import QuerySummary, Sample
from contextpilot.training import patches
from contextpilot.training.checkpoints.store import read_manifest

logger = logging.getLogger(__name__)

STEP = "training/global_step"
SAMPLES = 8
_BRANCH_VARIABLES = ("WANDB_RESUME_FROM", "WANDB_FORK_FROM")


class Tracker:
    """Stands between verl's `Tracking` and wandb. Make it first, since the run id goes through the environment."""

    def __init__(self, folder: Path, resumed: Path | None) -> None:
        """A checkpoint from outside `folder` starts another run, which must not write on the first one's curves."""
        manifest = read_manifest(resumed) if resumed and resumed.parent.resolve() == folder.resolve() else None
        saved = (manifest or {}).get("wandb_run")
        self.run_id: str = os.environ.get("WANDB_RUN_ID") or saved or secrets.token_hex(4)
        # With a rewind or a fork of the user's, wandb picks the id and refuses WANDB_RESUME.
        if not any(map(os.environ.get, _BRANCH_VARIABLES)):
            os.environ["WANDB_RUN_ID"] = self.run_id
            if resumed:
                os.environ["WANDB_RESUME"] = os.environ.get("WANDB_RESUME") or "allow"
        self._wandb: Any = None
        self._tables: dict[str, list[Sample]] = {}

    def join(self, tracking: Any) -> None:
        """Take wandb's place, if that is one of verl's back ends. A second call does nothing."""
        wandb = patches.log_wandb_through(tracking, self)
        if wandb is None:
            return
        self._wandb = wandb
        self.run_id = wandb.run.id
        wandb.define_metric("*", step_metric=STEP)
        if os.environ.get("WANDB_MODE") == "online":
            logger.info("The curves are at %s", wandb.run.url)

    def add_samples(self, prefix: str, queries: Sequence[QuerySummary]) -> None:
        """Keep a few sample episodes, to be logged with the step's metrics."""
        self._tables[f"{prefix}/samples"] = [query.sample for query in queries[:SAMPLES]]

    def log(self, data: Mapping[str, Any], step: int) -> None:
        """Log a step under our own x-axis. wandb's never goes back, so it would drop steps that a resume repeats."""
        columns = [field.name for field in fields(Sample)]
        tables = {
            name: self._wandb.Table(columns=["step", *columns], data=[[step, *astuple(row)] for row in samples])
            for name, samples in self._tables.items()
        }
        self._tables.clear()
        self._wandb.log({**data, **tables, STEP: step})

    def finish(self, exit_code: int) -> None:
        self._wandb.finish(exit_code=exit_code)
