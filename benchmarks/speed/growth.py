"""How cost grows at ten times the turns, the rows and the document's length."""

import asyncio
import gc
import random
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed.replay import Replay
from benchmarks.speed.timing import interleaved, ratio, seconds, spread
from benchmarks.speed.workload import Workload, WorkloadPolicy, prepare
from benchmarks.speed.workload_language import make_text, make_words
from contextpilot.agent.agent import Agent
from contextpilot.clients.keys import Keys
from contextpilot.documents.document import Document, build_document
from contextpilot.documents.words import located_terms
from contextpilot.rendering.loading import load_renderer
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.rows import build_rows
from contextpilot.rollout.segments import episode_segments
from contextpilot.rollout.services import Services
from contextpilot.rollout.state import Prompter
from contextpilot.rollout.tree import Tree
from contextpilot.settings import DocumentSettings, Limits, Settings

Figures = dict[str, float]

_VOCABULARY = 2048
_TURNS, _ROWS, _DOCUMENT_TOKENS = 10, 128, 50_000
_ENDLESS = 10**6
# A query of 1,280 rows takes longer than all the rest.
_QUERY_REPEATS = 2


def measure(repeats: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        workload = prepare(Path(folder), vocabulary=_VOCABULARY)
        growth = {
            "turns": _tenfold(partial(_episode, workload), _TURNS, repeats),
            "rows": _tenfold(partial(_query, workload), _ROWS, min(repeats, _QUERY_REPEATS)),
            "document_tokens": _tenfold(partial(_document, workload), _DOCUMENT_TOKENS, repeats),
        }
    return {"growth": growth | {"scale": workload.scale}}


def _tenfold(cost: Callable[[int], Figures], size: int, repeats: int) -> dict[str, Any]:
    """Each figure at `size`, at ten times that, and their ratio."""
    found = interleaved({"once": partial(cost, size), "tenfold": partial(cost, 10 * size)}, repeats)
    report = {}
    for name in found["once"][0]:
        once, tenfold = ([figures[name] for figures in side] for side in found.values())
        report[name] = {**ratio(tenfold, once), "once": spread(once)["median"], "tenfold": spread(tenfold)["median"]}
    return report


def _episode(workload: Workload, turns: int) -> Figures:
    """No limit but the turns ends it, so the prompt goes on growing. Host time leaves out the services."""
    settings, task = workload.settings, workload.tasks[0]
    limits = Limits(**dict(settings.limits) | {"turns": turns, "stop_tokens": _ENDLESS, "context_tokens": _ENDLESS})
    agent, renderer = _agent(workload)
    document = build_document(task.document.name, task.document.read(), renderer.codec.plain, settings.documents)
    replay = Replay(task, document, WorkloadPolicy(renderer, workload.scale, _ENDLESS), seed=0)
    replay.play(Prompter(agent, renderer, limits))
    tree, host = replay.play(Prompter(*_agent(workload), limits))
    sampled = sum(not node.inserted for node in tree.nodes)
    ends = [(segment[0].id, segment[-1].id) for segment in episode_segments(tree, 0)]
    return {"turns": sampled, "host_seconds": host, **_stored(tree, ends)}


def _query(workload: Workload, rows: int) -> Figures:
    """The rollouts grow with the row budget. The seconds include the scripted policy and the searches."""
    recipe = workload.settings.rollout
    settings = _with(workload.settings, "rollout", row_budget=rows, initial=recipe.initial * rows // recipe.row_budget)
    agent, renderer = _agent(workload)
    runner, made = QueryRunner(settings, agent, renderer, Services(settings, Keys())), list[Tree]()
    policy = WorkloadPolicy(renderer, workload.scale)
    gc.collect()
    taken = seconds(lambda: made.append(asyncio.run(runner.train(workload.tasks[0], policy, 1))))
    return {"rows": len(made[0].segments), "rollout_seconds": taken, **_stored(made[0])}


def _document(workload: Workload, tokens: int) -> Figures:
    """Chunks of the recipe's size, and the embedded index."""
    words, chance = make_words(_VOCABULARY), random.Random(tokens)
    text, tokenizer, built = make_text(words, tokens, chance), _agent(workload)[1].codec.plain, list[Document]()
    building = seconds(lambda: built.append(build_document("text", text, tokenizer, DocumentSettings())))
    located_terms.cache_clear()
    searching = seconds(lambda: [asyncio.run(built[0].search([word])) for word in words[:10]])
    return {"tokens": built[0].total_tokens, "build_seconds": building, "ten_searches_seconds": searching}


def _stored(tree: Tree, ends: list[tuple[int, int]] | None = None) -> Figures:
    gc.collect()
    building = seconds(partial(build_rows, tree, ends))
    return {"tree_bytes": len(tree.model_dump_json(exclude_defaults=True)), "row_building_seconds": building}


def _agent(workload: Workload) -> tuple[Agent, Renderer]:
    """With empty caches, and the template already tried."""
    agent = Agent(workload.settings.agent)
    renderer = load_renderer(workload.tokenizer, agent.tool_schemas, workload.settings.template)
    renderer.render(agent.messages(agent.start("")))
    return agent, renderer


def _with(settings: Settings, section: str, **values: Any) -> Settings:
    return settings.model_copy(update={section: getattr(settings, section).model_copy(update=values)})
