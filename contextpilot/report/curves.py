"""A monitor folder's figures over the steps, by experiment."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from contextpilot.report.page import Page
from contextpilot.report.reading import Damaged, parse_object, read_bytes
from contextpilot.report.trees import finite

METRICS, VALIDATIONS = "metrics.jsonl", "valid_logs"
_VALIDATION_FILE = re.compile(r"(.*)_step_\d+\.json", re.DOTALL)
_RECORD_START = b'{"format"'

Steps = dict[int, dict[str, Any]]


def training_steps(page: Page, monitor: Path) -> dict[str, Steps]:
    """The experiment that wrote last comes last."""
    path, lines = monitor / METRICS, list[bytes]()
    if path.exists():
        with page.skipping(path):
            lines = read_bytes(path).split(b"\n")
    experiments: dict[str, Steps] = {}
    latest: dict[str, int] = {}
    for number, line in enumerate(lines, start=1):
        if number == len(lines) and line and not _is_whole(line):
            page.notes.append(f"The last line of {METRICS} is not finished, and is left out.")
            continue
        # A run that was killed within a line leaves its start before the resumed run's first.
        glued = 0 if _is_whole(line) else max(0, line.rfind(_RECORD_START))
        for text in filter(bytes.strip, (line[:glued], line[glued:])):
            with page.skipping(path, number):
                record = _record(text, "contextpilot.metrics/1")
                name = str(record.get("experiment", ""))
                experiments[name] = steps = experiments.pop(name, {})
                steps[record["step"]], latest[name] = record, record["step"]
    for name, steps in experiments.items():
        if latest[name] < max(steps):
            page.notes.append(f"{name} went back to step {latest[name]}: its later steps are of an earlier attempt.")
    return experiments


def validation_steps(page: Page, monitor: Path) -> dict[str, Steps]:
    experiments: dict[str, Steps] = defaultdict(dict)
    for path in sorted((monitor / VALIDATIONS).glob("*.json")):
        with page.skipping(path):
            if not (named := _VALIDATION_FILE.fullmatch(path.name)):
                raise Damaged("its name has no experiment and step")
            record = _record(read_bytes(path), "contextpilot.validation/1")
            if isinstance(sources := record.get("sources"), dict):
                scored = {name: each for name, each in sources.items() if isinstance(each, dict)}
                record |= {f"accuracy/{name}": each.get("accuracy") for name, each in scored.items()}
            experiments[unquote(named[1])][record["step"]] = record
    return experiments


def as_columns(steps: Steps) -> dict[str, Any]:
    """Each figure has a value, or null, for each step."""
    order = sorted(steps)
    names = {name: None for record in steps.values() for name in record if name != "step"}
    columns = {name: [finite(steps[step].get(name)) for step in order] for name in names}
    known = {name: values for name, values in columns.items() if any(value is not None for value in values)}
    return {"steps": order, "figures": [[name, values] for name, values in known.items()]}


def _is_whole(line: bytes) -> bool:
    """A record has no object inside it."""
    return line.rstrip().endswith(b"}") and line.count(_RECORD_START) <= 1


def _record(content: bytes, expected: str) -> dict[str, Any]:
    record = parse_object(content)
    if record.get("format") != expected:
        raise Damaged(f"its format is not {expected}")
    if type(record.get("step")) is not int:
        raise Damaged("it has no step")
    return record
