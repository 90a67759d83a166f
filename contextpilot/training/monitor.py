"""What a run writes under MONITOR_DIR besides its trees, and its lines of progress."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from contextpilot.files import write_text
from contextpilot.rollout.metrics import QuerySummary, episode_metrics
from contextpilot.tasks.task import Task

logger = logging.getLogger(__name__)

VALIDATION_FORMAT = "contextpilot.validation/1"
METRICS_FORMAT = "contextpilot.metrics/1"


def file_stem(experiment: str, step: int) -> str:
    """Experiments share the monitor folder by default, so each file is named after its own."""
    return f"{quote(str(experiment), safe='')}_step_{step:05}"


class Monitor:
    def __init__(self, folder: Path, experiment: str, tool_names: Sequence[str]) -> None:
        self._experiment = experiment
        self._folder = folder
        self._tool_names = tool_names
        self._validations: list[str] = []

    def record_step(self, step: int, steps: int, metrics: Mapping[str, Any]) -> None:
        figures = {name: float(value) for name, value in metrics.items()}
        record = {"format": METRICS_FORMAT, "experiment": self._experiment, "step": step, **figures}
        with (self._folder / "metrics.jsonl").open("a") as file:
            print(json.dumps(record), file=file)
        if "rollout/rows" not in metrics:
            logger.warning("Step %d of %d: no episode was scored, so the weights are unchanged", step, steps)
            return
        logger.info(
            "Step %d of %d: reward %.3f, accuracy %.1f%%, %.1f branches and %.1f rows a query, %.0f s",
            step,
            steps,
            metrics.get("rollout/reward", math.nan),  # Branches alone may have been scored.
            100 * metrics.get("rollout/accuracy", math.nan),
            metrics["rollout/branches"],
            metrics["rollout/rows"],
            metrics["timing_s/step"],
        )

    def report_unscored(self, queries: Sequence[QuerySummary]) -> None:
        """One line for each service that failed, however many episodes it cost."""
        problems = defaultdict(list)
        for failure in filter(None, (failure for query in queries for failure in query.failures)):
            problems[failure.service].append(failure.problem)
        for service, found in problems.items():
            logger.warning("%d episodes are unscored because the %s service failed: %s", len(found), service, found[-1])

    def record_validation(self, step: int, tasks: Sequence[Task], queries: Sequence[QuerySummary]) -> dict[str, float]:
        """Returns the metrics for the tracker."""
        by_source = defaultdict(list)
        for task, query in zip(tasks, queries, strict=True):
            by_source[task.source].append(query)
        overall = episode_metrics(queries, self._tool_names)
        sources = {source: episode_metrics(group, self._tool_names) for source, group in by_source.items()}
        record = {"format": VALIDATION_FORMAT, "step": step, **overall, "sources": sources}
        write_text(
            self._folder / "valid_logs" / f"{file_stem(self._experiment, step)}.json", json.dumps(record, indent=2)
        )

        when = f"after step {step}" if step else "before training"
        unscored = f"; {overall['unscored']:.0f} more are unscored" if overall["unscored"] else ""
        self._validations.append(
            f"Validation {when}: accuracy {overall['accuracy']:.1%}, reward {overall['reward']:.3f}, "
            f"{overall['turns']:.1f} turns, over {overall['episodes']:.0f} episodes{unscored}"
            if overall["episodes"]
            else f"Validation {when}: no episode was scored"
        )
        logger.info(self._validations[-1])
        metrics = {f"val/{name}": value for name, value in overall.items()}
        scored = {source: figures["accuracy"] for source, figures in sources.items() if figures["episodes"]}
        return metrics | {f"val/accuracy/{source}": accuracy for source, accuracy in scored.items()}

    def first_and_last_validation(self) -> list[str]:
        return self._validations[:1] + self._validations[1:][-1:]
