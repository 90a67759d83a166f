"""What we add to verl's tracker for wandb: curves that go on after a resume, and tables of sample episodes."""

import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

from contextpilot.rollout.metrics import QuerySummary, Sample
from contextpilot.training.checkpoints.store import read_manifest

STEP = "training/global_step"
SAMPLES = 8
_BRANCH_VARIABLES = ("WANDB_RESUME_FROM", "WANDB_FORK_FROM")


class Tracker:
    """Make it before verl's `Tracking`, which passes wandb no run id: that goes through the environment."""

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
        """Stand between verl's `Tracking` and wandb, if that is one of its back ends. A second call does nothing."""
        if (wandb := tracking.logger.get("wandb")) and wandb is not self:
            self._wandb, tracking.logger["wandb"] = wandb, self
            self.run_id = wandb.run.id
            wandb.define_metric("*", step_metric=STEP)

    def add_samples(self, prefix: str, queries: Sequence[QuerySummary]) -> None:
        """They go out with the step's metrics."""
        self._tables[f"{prefix}/samples"] = [query.sample for query in queries[:SAMPLES]]

    def log(self, data: Mapping[str, Any], step: int) -> None:
        """wandb's own step never goes back, so it would drop or renumber the steps that a resumed run does again."""
        columns = [field.name for field in fields(Sample)]
        tables = {
            name: self._wandb.Table(columns=["step", *columns], data=[[step, *astuple(row)] for row in samples])
            for name, samples in self._tables.items()
        }
        self._tables.clear()
        self._wandb.log({**data, **tables, STEP: step})

    def finish(self, exit_code: int) -> None:
        self._wandb.finish(exit_code=exit_code)
