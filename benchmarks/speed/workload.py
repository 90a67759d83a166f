"""Trees with the recipe's shape, from the real rollout code and a scripted policy (see `workload_policy`).

`scale` 1 has the recipe's limits. Every length shrinks with it: limits, chunks, search results, turns, the question,
the document, and the system prompt with the tool schemas. Counts do not: 8 rollouts, 128 rows, the turns of an episode.
Three queries in ten have no signal.
"""

import asyncio
import hashlib
import random
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.speed.workload_language import CONTROLS, make_text, make_tokenizer, make_words, pieces_of
from benchmarks.speed.workload_policy import WorkloadPolicy
from contextpilot.agent.agent import Agent
from contextpilot.clients.keys import Keys
from contextpilot.rendering.loading import load_renderer
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.rows import build_rows
from contextpilot.rollout.services import Services
from contextpilot.rollout.tree import Tree
from contextpilot.settings import DocumentSettings, Limits, Settings
from contextpilot.tasks.reader import stream_tasks
from contextpilot.tasks.task import Task
from contextpilot.tasks.writer import task_row, write_rows

__all__ = ["Workload", "WorkloadPolicy", "prepare", "token_counts", "trees"]

# Tokens at scale 1. The frame is the default system prompt with the schemas of all 18 tools.
_FRAME, _QUESTION, _DOCUMENT = 2400, 150, 120_000
# Tokens of syntax in a long prompt and in a turn, which do not shrink.
_PROMPT_SYNTAX, _TURN_SYNTAX = 200, 16
# Of every ten queries, these have no signal.
_SILENT = (0, 4, 7)
_DRAFT_EPISODES = 12
_DRAFT_LIMITS = Limits(**dict.fromkeys(Limits.model_fields, 10**7) | {"turn_tokens": 10**5, "turns": 100})


@dataclass(frozen=True)
class Workload:
    scale: float
    tokenizer: Path
    """A folder. A model may be saved into it."""
    task_file: Path
    tasks: list[Task]
    settings: Settings
    overrides: list[str]
    """What turns the default settings into `settings`, for Hydra."""


def prepare(folder: Path, scale: float = 1 / 16, vocabulary: int = 2048, tasks: int = 2) -> Workload:
    """Writes the tokenizer, the task file and the system prompt into `folder`. The same arguments give the same."""
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    chance, words = random.Random(0), make_words(vocabulary)
    prompt_file, task_file = folder / "system_prompt.txt", folder / "tasks.parquet"
    prompt_file.write_text(words[0])
    documents = [make_text(words, round(_DOCUMENT * scale), chance) for _ in range(tasks)]
    write_rows((_task(number, text, scale) for number, text in enumerate(documents)), task_file)
    found = list(stream_tasks(task_file, folder / "documents"))

    values = _scaled(scale) | {"agent": {"system_prompt_file": str(prompt_file)}}
    settings = Settings.model_validate(values)
    index_ids = [hashlib.sha256(text.encode()).hexdigest()[:8] for text in documents]
    tokenizer = make_tokenizer(vocabulary, [*_syntax(found[0], settings, scale, vocabulary), *index_ids])
    tokenizer.save_pretrained(folder / "tokenizer")

    agent = Agent(settings.agent)
    schemas = len(Renderer(tokenizer, agent.tool_schemas).render(agent.messages(agent.start(""))))
    prompt_file.write_text(" ".join(chance.choices(words, k=max(1, round(_FRAME * scale) - schemas))))
    overrides = [
        f"contextpilot.{section}.{name}={value!r}" for section in values for name, value in values[section].items()
    ]
    return Workload(scale, folder / "tokenizer", task_file, found, settings, overrides)


def trees(workload: Workload, settings: Settings | None = None, step: int = 1) -> list[Tree]:
    """One for each task, as training makes them. `settings` replace the workload's own."""
    settings = settings or workload.settings
    agent = Agent(settings.agent)
    renderer = load_renderer(workload.tokenizer, agent.tool_schemas, settings.template)
    runner = QueryRunner(settings, agent, renderer, Services(settings, Keys()))
    policy = WorkloadPolicy(renderer, workload.scale)
    with asyncio.Runner() as loop:
        return [loop.run(runner.train(task, policy, step)) for task in workload.tasks]


def token_counts(queries: Iterable[Tree]) -> dict[str, int]:
    """A token is distinct if no other row of its query has the same tokens up to it."""
    counts = Counter[str]()
    for rows in map(build_rows, queries):
        before: Sequence[int] = ()
        for token_ids in sorted(row.prompt + row.response for row in rows):
            differs = (at for at, (one, other) in enumerate(zip(before, token_ids, strict=False)) if one != other)
            counts.update(row_tokens=len(token_ids), distinct_tokens=len(token_ids) - next(differs, len(before)))
            before = token_ids
        counts.update(rows=len(rows), trained_tokens=sum(sum(row.mask) for row in rows))
    return dict(counts)


def _task(number: int, document: str, scale: float) -> dict[str, Any]:
    words = random.Random(number).choices(re.findall("[a-z]+", document), k=max(4, round(_QUESTION * scale)))
    question = " ".join(words) + "?"
    truth = "C" if number % 10 in _SILENT else "A"  # The policy answers A or B.
    return task_row(task_id=f"workload-{number}", question=question, answer=truth, source="workload", document=document)


def _scaled(scale: float) -> dict[str, dict[str, Any]]:
    lengths = {name: value for name, value in Limits() if name != "turns" and value is not None}
    syntax = dict.fromkeys(lengths, _PROMPT_SYNTAX) | {"turn_tokens": _TURN_SYNTAX}
    limits = {name: round(syntax[name] + (value - syntax[name]) * scale) for name, value in lengths.items()}
    recipe = DocumentSettings()
    # A search result shrinks in its hits and in their highlights, so that neither dwindles to syntax alone.
    hits = max(1, round(recipe.search_hits * scale**0.5))
    documents = {
        "chunk_tokens": round(recipe.chunk_tokens * scale),
        "search_hits": hits,
        "highlight_chars": round(recipe.highlight_chars * scale * recipe.search_hits / hits),
    }
    # With no penalty, a query has no signal just when no answer can be right.
    reward = {"no_call_penalty": 0, "error_penalty": 0}
    return {"limits": limits | {"turns": Limits().turns}, "documents": documents, "reward": reward}


def _syntax(task: Task, settings: Settings, scale: float, vocabulary: int) -> list[str]:
    """The pieces of some episodes that are played with syntax in bytes, the commonest first."""
    settings = settings.model_copy(update={"limits": _DRAFT_LIMITS})
    agent = Agent(settings.agent)
    renderer = Renderer(make_tokenizer(vocabulary), agent.tool_schemas)
    runner = QueryRunner(settings, agent, renderer, Services(settings, Keys()))
    tree = asyncio.run(runner.evaluate(task, WorkloadPolicy(renderer, scale), _DRAFT_EPISODES))
    messages: set[str] = set()
    for node in tree.nodes:
        for token_ids in (node.output, *([tree.prompt_ids(node.id)] if node.starts_segment else [])):
            messages.update(re.split("|".join(map(re.escape, CONTROLS)), renderer.codec.decode(token_ids)))
    return [
        piece for piece, _ in Counter(piece for text in sorted(messages) for piece in pieces_of(text)).most_common()
    ]
