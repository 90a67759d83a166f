"""A monitor folder's metrics over the steps, by experiment."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from contextpilot.errors import UserError
from contextpilot.report.page import Page
from contextpilot.report.trees import for_page

METRICS, VALIDATIONS = "metrics.jsonl", "valid_logs"
_VALIDATION_FILE = re.compile(r"(.*)_step_\d+\.json", re.DOTALL)
# A run that was killed within a line leaves its start before the resumed run's first record.
_RECORD_START = re.compile(rb'(?=\{"format")')

Steps = dict[int, dict[str, Any]]


def training_steps(page: Page, monitor: Path) -> dict[str, Steps]:
    """Each experiment's records in metrics.jsonl. The experiment that wrote last comes last."""
    path, lines = monitor / METRICS, [b""]
    if path.exists():
        with page.skipping():
            lines = path.read_bytes().split(b"\n")
    if lines[-1].strip() and not lines[-1].rstrip().endswith(b"}"):
        page.notes.append(f"The last line of {METRICS} is not finished, and is left out.")
        lines.pop()
    experiments: dict[str, Steps] = {}
    latest: dict[str, int] = {}
    for number, line in enumerate(lines, start=1):
        for text in filter(bytes.strip, _RECORD_START.split(line)):
            with page.skipping():
                record = _record(text, "contextpilot.metrics/1", f"{path}, line {number},")
                name = str(record.get("experiment", ""))
                experiments[name] = experiments.pop(name, {})
                experiments[name][record["step"]] = record
                latest[name] = record["step"]
    for name, steps in experiments.items():
        if latest[name] < max(steps):
            page.notes.append(f"{name} went back to step {latest[name]}: its later steps are of an earlier attempt.")
    return experiments


def validation_steps(page: Page, monitor: Path) -> dict[str, Steps]:
    """Each experiment's validation summaries, under the tracker's names, with each data source's accuracy."""
    experiments: dict[str, Steps] = defaultdict(dict)
    for path in sorted((monitor / VALIDATIONS).glob("*.json")):
        with page.skipping():
            named = _VALIDATION_FILE.fullmatch(path.name)
            if not named:
                raise UserError(f"{path} has no experiment and step in its name.")
            record = _record(path.read_bytes(), "contextpilot.validation/1", str(path))
            if isinstance(record.get("sources"), dict):
                scored = {name: each for name, each in record["sources"].items() if isinstance(each, dict)}
                record |= {f"accuracy/{name}": each.get("accuracy") for name, each in scored.items()}
            experiments[unquote(named[1])][record["step"]] = {f"val/{name}": value for name, value in record.items()}
    return experiments


def as_columns(steps: Steps) -> dict[str, Any]:
    """The steps in order, and each metric with a value, or null, for each step."""
    order = sorted(steps)
    names = dict.fromkeys(name for record in steps.values() for name in record if name not in ("step", "val/step"))
    columns = [[name, [for_page(steps[step].get(name)) for step in order]] for name in names]
    return {"steps": order, "metrics": [column for column in columns if set(column[1]) != {None}]}


def _record(content: bytes, expected_format: str, source: str) -> dict[str, Any]:
    try:
        record = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{source} is cut off, or not JSON.") from error
    if not isinstance(record, dict) or record.get("format") != expected_format or type(record.get("step")) is not int:
        raise UserError(f"{source} is not a step's record in the format {expected_format}.")
    return record
