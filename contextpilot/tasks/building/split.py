"""`contextpilot data split`: training and validation tasks that share no document and no evidence."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.tasks.layouts.registry import Columns
from contextpilot.tasks.output import check_output, earlier_first_row, write_tasks
from contextpilot.tasks.parsing import parse_rows
from contextpilot.tasks.task import Task, text_digest


def split(source: Path, folder: Path, val_share: float, seed: int, columns: Columns | None = None) -> dict[Path, int]:
    """Write train.parquet and val.parquet, and return the number of tasks in each."""
    train, val = folder / "train.parquet", folder / "val.parquet"
    for out in (train, val):
        check_output(out, source)
    rows = partial(parse_rows, source, columns=columns, by_article=True)
    groups = connected_tasks(row.task for row in rows())
    if len(groups) < 2:
        raise UserError(f"{source} cannot be split: shared documents or evidence connect all of its tasks.")
    held_out = _hold_out(groups, val_share, random.Random(seed))
    counts = {}
    for out in (train, val):
        tasks = ((row.task, row.content.text()) for row in rows() if (row.task.id in held_out) == (out == val))
        counts[out] = write_tasks(tasks, out, "split", replace=earlier_first_row(out, "split") is not None)
    return counts


def connected_tasks(tasks: Iterable[Task]) -> list[list[str]]:
    """Group the ids of tasks that share a document or a passage of evidence, also by way of other tasks."""
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while parents.setdefault(key, key) != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    documents = {}
    for task in tasks:
        documents[task.id] = task.document.digest
        for passage in task.evidence:
            parents[root(text_digest(passage))] = root(task.document.digest)
    groups = defaultdict(list)
    for task_id, digest in documents.items():
        groups[root(digest)].append(task_id)
    return list(groups.values())


def _hold_out(groups: Sequence[list[str]], share: float, chance: random.Random) -> set[str]:
    """Take groups at random wherever that comes closer to the share. Each side gets at least one."""
    total, held_out = sum(map(len, groups)), set[str]()
    for group in chance.sample(groups, len(groups)):
        comes_closer = len(held_out) + len(group) / 2 < share * total
        if comes_closer and len(held_out) + len(group) < total:
            held_out.update(group)
    smallest = min(groups, key=len)
    return held_out or set(smallest)
