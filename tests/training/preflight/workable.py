"""The pieces of a run that would launch, for tests to spoil."""

import json
from pathlib import Path

from contextpilot.tasks.writer import task_row


class Launched(Exception):
    pass


def row(number, question="Which?", answer="B", document="Text."):
    return task_row(task_id=str(number), question=question, answer=answer, source="test", document=document)


def write_rows(rows, name="tasks.jsonl"):
    Path(name).write_text("".join(json.dumps(each) + "\n" for each in rows))


def write_tasks(**second_row):
    write_rows([row(0), row(1) | second_row])
