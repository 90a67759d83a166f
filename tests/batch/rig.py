"""The filter as a user runs it, against a chat server whose every answer is fixed by the task and the trial."""

import csv
import json
import os
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from contextpilot.cli.main import main
from contextpilot.rollout.episode import derive_seed
from contextpilot.tasks.reader import stream_tasks
from contextpilot.tasks.writer import task_row
from tests.support.openai_server import SERVER_ERROR, tool_call

# By id: how many of its trials, the first ones, are right.
PASSES = {"never": 0, "once": 1, "twice": 2, "thrice": 3, "always": 9}
QUICK = (
    "contextpilot.agent.tools=[buildIndex,searchEngine,finish]",
    "contextpilot.retry.attempts=1",
)


def row(task_id, passes, answer="B", document=None, **place):
    question = json.dumps({"id": task_id, "passes": passes, "answer": answer})
    place = place or {"document": document or f"The lantern of task {task_id} is red."}
    return task_row(task_id=task_id, question=question, answer=answer, source="test", **place)


def write_tasks(rows, name="tasks.jsonl"):
    Path(name).write_text("".join(json.dumps(fields) + "\n" for fields in rows))


def with_passes(passes):
    return [row(*item) for item in passes.items()]


def summary(folder="results"):
    with Path(folder, "summary.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def selected(path="results/selected.parquet"):
    return [task.id for task in stream_tasks(path, Path("unused"), store=False)]


def trial_file(task_id, trial_idx, folder="results"):
    return json.loads(Path(folder, task_id, f"trial_{trial_idx}.json").read_text())


def snapshot(folder="results", pattern="*"):
    files = (path for path in Path(folder).rglob(pattern) if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


class Script:
    """Indexes the document, then answers. `played` has each trial that began, as (id, number)."""

    def __init__(self):
        self.played = []
        self.intercept = lambda task_id, trial_idx: None

    def fail(self, *trials):
        self.intercept = lambda *trial: SERVER_ERROR if trial in trials else None

    def __call__(self, request):
        if request.is_probe:
            return tool_call("finish", answer="A")
        task, _ = json.JSONDecoder().raw_decode(request.question)
        seeds = (derive_seed(derive_seed(derive_seed(42, "evaluate", task["id"]), n), request.turn) for n in range(9))
        trial_idx = list(seeds).index(request.body["seed"])
        if request.turn == 0:
            self.played.append((task["id"], trial_idx))
            return tool_call("buildIndex")
        answer = task["answer"] if trial_idx < task["passes"] else "C"
        return self.intercept(task["id"], trial_idx) or tool_call("finish", answer=answer)


@dataclass
class Outcome:
    code: int
    out: str
    err: str
    played: list


@dataclass
class Rig:
    script: Script
    server: object
    variables: dict
    capsys: object

    def filter(self, *arguments, **options):
        return self.run("filter", *QUICK, *arguments, **options)

    def score(self, *arguments, **variables):
        """With none of the run's variables."""
        return self.run("score", *arguments, **dict.fromkeys(self.variables) | variables)

    def run(self, *arguments, code=0, **variables):
        """A variable that is None is not set."""
        chosen = {name: str(value) for name, value in (self.variables | variables).items() if value is not None}
        self.script.played.clear()
        with mock.patch.dict(os.environ, chosen):
            outcome = Outcome(main(arguments), *self.capsys.readouterr(), list(self.script.played))
        assert outcome.code == code, outcome.out + outcome.err
        return outcome
