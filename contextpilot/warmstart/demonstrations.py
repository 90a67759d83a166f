"""Writes the SFT rows: those of the scripted teacher's episodes, and those of solved trials."""

import asyncio
import logging
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from rich.progress import track

from contextpilot.agent.agent import Agent
from contextpilot.clients.keys import Keys
from contextpilot.errors import UserError
from contextpilot.files import replacing
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.rows import Row, build_rows
from contextpilot.rollout.segments import episode_segments
from contextpilot.rollout.services import Services
from contextpilot.rollout.tree import Tree
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task
from contextpilot.warmstart.distil import Lesson, distil
from contextpilot.warmstart.teacher import Teacher

logger = logging.getLogger(__name__)

_SCHEMA = pa.schema(
    {"task_id": pa.string(), "input_ids": pa.list_(pa.int32()), "loss_mask": pa.list_(pa.int8())},
    metadata={"format": "contextpilot.demonstrations/1"},
)


def demonstrate(tasks: Sequence[Task], agent: Agent, renderer: Renderer, settings: Settings) -> Iterator[Tree]:
    """Yields the teacher's episode of each task, solved or not, from the loop that RL uses."""
    # The teacher needs no service: embedded search gives what a server would.
    runner = QueryRunner(settings, agent, renderer, Services(Settings(grader="exact"), Keys()))
    teacher = Teacher(renderer, agent.tool_names)
    with asyncio.Runner() as loop:
        # By document, so that each is indexed once.
        for task in sorted(tasks, key=lambda task: task.document.digest):
            yield loop.run(runner.evaluate(task, teacher))


def episode_rows(tree: Tree) -> list[Row]:
    return build_rows(tree, [(turns[0].id, turns[-1].id) for turns in episode_segments(tree, 0)])


def write_demonstrations(
    tasks: Sequence[Task],
    agent: Agent,
    renderer: Renderer,
    settings: Settings,
    path: Path,
    lessons: Iterable[Lesson] = (),
) -> int:
    """Writes a row for each segment of the teacher's episodes and of the solved trials, and returns how many."""
    rows = tokens = 0
    with replacing(path) as scratch, pq.ParquetWriter(scratch, _SCHEMA, compression="zstd") as writer:
        for tree in chain(_flawless(tasks, agent, renderer, settings), distil(lessons, renderer, settings)):
            records = [
                {
                    "task_id": tree.task_id,
                    "input_ids": row.prompt + row.response,
                    "loss_mask": [0] * len(row.prompt) + row.mask,
                }
                for row in episode_rows(tree)
            ]
            writer.write_table(pa.Table.from_pylist(records, _SCHEMA))
            rows += len(records)
            tokens += sum(len(record["input_ids"]) for record in records)
    logger.info("The demonstrations are %d rows of %d tokens in all.", rows, tokens)
    return rows


def _flawless(tasks: Sequence[Task], agent: Agent, renderer: Renderer, settings: Settings) -> Iterator[Tree]:
    """The teacher's episodes that earned the full reward."""
    if not tasks:
        return
    failures: Counter[str] = Counter()
    trees: Iterable[Tree] = demonstrate(tasks, agent, renderer, settings)
    if sys.stdout.isatty():  # Anywhere else the bar would leave an empty line.
        trees = track(trees, "Demonstrating", len(tasks), transient=True)
    for tree in trees:
        last = tree.nodes[-1]
        if last.reward == 1:
            yield tree
        else:
            failures["a wrong answer or call" if last.stop_reason == "finished" else str(last.stop_reason)] += 1
    solved = f"The teacher solved {len(tasks) - failures.total()} of {len(tasks)} tasks"
    left_out = "".join(f"; {count} ended in {reason}" for reason, count in failures.most_common())
    if 2 * failures.total() > len(tasks):
        raise UserError(f"{solved}{left_out}. The limits or the chunks are too small for these tasks.")
    logger.info("%s%s.", solved, left_out)
