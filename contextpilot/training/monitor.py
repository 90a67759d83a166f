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
from contextpilot.rollout.diagnosis import diagnose
from contextpilot.rollout.metrics import QuerySummary, episode_metrics
from contextpilot.tasks.task import Task

logger = logging.getLogger(__name__)

VALIDATION_FORMAT = "contextpilot.validation/1"
METRICS_FORMAT = "contextpilot.metrics/1"


def file_stem(experiment: str, step: int) -> str:
    """Name a file after its experiment and step, since experiments share the monitor folder by default."""
    return f"{quote(str(experiment), safe='')}_step_{step:05}"


def log_file(folder: Path, experiment: str, command: str) -> Path:
    """Where the output of Ray, verl and vLLM goes."""
    return folder / "logs" / f"{quote(str(experiment), safe='')}_{command}.log"


def describe_step(metrics: Mapping[str, Any]) -> str:
    """Return the few metrics that the progress bar shows."""
    if "rollout/rows" not in metrics:
        return "no episode was scored"
    # Branches alone may have been scored, and they count in no mean.
    reward = metrics.get("rollout/reward", math.nan)
    accuracy = metrics.get("rollout/accuracy", math.nan)
    return f"reward {reward:.3f}, accuracy {accuracy:.1%}, no signal in {metrics['rollout/no_signal_share']:.0%}"


class Monitor:
    def __init__(self, folder: Path, experiment: str, tool_names: Sequence[str], turn_tokens: int) -> None:
        self._experiment = experiment
        self._folder = folder
        self._tool_names = tool_names
        self._turn_tokens = turn_tokens
        self._validations: list[str] = []
        self._has_warned_of_set_up = False
        self._diagnosis: str | None = None

    def record_step(self, step: int, metrics: Mapping[str, Any]) -> None:
        """Append a step's metrics to metrics.jsonl."""
        values = {name: float(value) for name, value in metrics.items()}
        record = {"format": METRICS_FORMAT, "experiment": self._experiment, "step": step, **values}
        with (self._folder / "metrics.jsonl").open("a") as file:
            print(json.dumps(record), file=file)

    def report_problems(self, queries: Sequence[QuerySummary]) -> None:
        """Warn of each service that failed, in one line, and the first time that the set-up looks broken."""
        symptoms = [symptom for query in queries for symptom in query.symptoms]
        self._diagnosis = diagnose(symptoms, turn_tokens=self._turn_tokens)
        if self._diagnosis and not self._has_warned_of_set_up:
            self._has_warned_of_set_up = True
            logger.warning("%s", self._diagnosis)
        problems = defaultdict(list)
        for failure in filter(None, (failure for query in queries for failure in query.failures)):
            problems[failure.service].append(failure.problem)
        for service, found in problems.items():
            logger.warning("%d episodes are unscored because the %s service failed: %s", len(found), service, found[-1])

    def record_validation(self, step: int, tasks: Sequence[Task], queries: Sequence[QuerySummary]) -> dict[str, float]:
        """Save and log a validation's summary, and return its metrics for the tracker."""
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
        scored = {source: found["accuracy"] for source, found in sources.items() if found["episodes"]}
        return metrics | {f"val/accuracy/{source}": accuracy for source, accuracy in scored.items()}

    def sum_up(self) -> None:
        """Log the first and the last validation side by side, and warn again if the set-up still looks broken."""
        if len(self._validations) > 1:
            logger.info("%s\n%s", self._validations[0], self._validations[-1])
        if self._diagnosis:
            logger.warning("%s", self._diagnosis)
