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
from contextpilot.rollout.tree import Tree, Turn
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task
from contextpilot.warmstart.distil import Lesson, distil
from contextpilot.warmstart.drills import reading_drill
from contextpilot.warmstart.reader import GIVING_UP, ReadingTeacher
from contextpilot.warmstart.teacher import Teacher, is_generated, is_teachable

logger = logging.getLogger(__name__)

_SCHEMA = pa.schema(
    {"task_id": pa.string(), "input_ids": pa.list_(pa.int32()), "loss_mask": pa.list_(pa.int8())},
    metadata={"format": "contextpilot.demonstrations/1"},
)


def demonstrate(tasks: Sequence[Task], agent: Agent, renderer: Renderer, settings: Settings) -> Iterator[Tree]:
    """Yields the teacher's episode of each task, solved or not, from the loop that RL uses."""
    # The teacher needs no service: embedded search gives what a server would.
    runner = QueryRunner(settings, agent, renderer, Services(Settings(grader="exact"), Keys()))
    tools = agent.tool_names
    for_generated = Teacher(renderer, tools, any_hit=settings.warm_start.any_hit)
    with asyncio.Runner() as loop:
        # By document, so that each is indexed once.
        for task in sorted(tasks, key=lambda task: task.document.digest):
            teacher = for_generated if is_generated(task) else ReadingTeacher(task, renderer, tools)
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
    taught = _taught_rows(_flawless(tasks, agent, renderer, settings), agent, renderer, settings)
    distilled = ((tree, episode_rows(tree)) for tree in distil(lessons, renderer, settings))
    rows = tokens = 0
    with replacing(path) as scratch, pq.ParquetWriter(scratch, _SCHEMA, compression="zstd") as writer:
        for tree, its_rows in chain(taught, distilled):
            records = [
                {
                    "task_id": tree.task_id,
                    "input_ids": row.prompt + row.response,
                    "loss_mask": [0] * len(row.prompt) + row.mask,
                }
                for row in its_rows
            ]
            writer.write_table(pa.Table.from_pylist(records, _SCHEMA))
            rows += len(records)
            tokens += sum(len(record["input_ids"]) for record in records)
    logger.info("The demonstrations are %d rows of %d tokens in all.", rows, tokens)
    return rows


def _taught_rows(
    trees: Iterable[Tree], agent: Agent, renderer: Renderer, settings: Settings
) -> Iterator[tuple[Tree, list[Row]]]:
    """Yields each episode with its rows. Past `warm_start.whole_episodes`, those that allow it become drills."""
    whole_episodes = settings.warm_start.whole_episodes
    for number, tree in enumerate(trees):
        is_whole = whole_episodes is None or number < whole_episodes
        drill = None if is_whole else reading_drill(tree, agent, renderer)
        yield tree, [drill] if drill else episode_rows(tree)


def _flawless(tasks: Sequence[Task], agent: Agent, renderer: Renderer, settings: Settings) -> Iterator[Tree]:
    """The teacher's episodes that earned the full reward."""
    if not tasks:
        return
    teachable = list(filter(is_teachable, tasks))
    failures = Counter({"had options and no evidence": len(tasks) - len(teachable)})
    trees: Iterable[Tree] = demonstrate(teachable, agent, renderer, settings)
    if sys.stdout.isatty():  # Anywhere else the bar would leave an empty line.
        trees = track(trees, "Demonstrating", len(teachable), transient=True)
    for tree in trees:
        last = tree.nodes[-1]
        if last.reward == 1:
            yield tree
        else:
            failures[f"ended in {_failure(last)}"] += 1
    solved = len(tasks) - failures.total()
    left_out = "".join(f"; {count} {reason}" for reason, count in failures.most_common() if count)
    summary = f"The teacher solved {solved} of {len(tasks)} tasks{left_out}."
    # Every generated task can be solved, whereas a real question may share no word with its evidence.
    if not solved or (2 * solved < len(tasks) and all(map(is_generated, tasks))):
        raise UserError(f"{summary} The limits or the chunks are too small for these tasks, or no search finds them.")
    logger.info("%s", summary)
    if solved < len(tasks):
        logger.info("The %.1f%% that it could not solve are left out.", 100 * failures.total() / len(tasks))


def _failure(last: Turn) -> str:
    if last.message == GIVING_UP:
        return "searches that missed the evidence"
    return "a wrong answer or call" if last.stop_reason == "finished" else str(last.stop_reason)
