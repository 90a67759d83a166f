"""Runs scripted episodes through the real agent, documents and renderer."""

import hashlib

from contextpilot.clients.keys import Keys
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.segments import episode_segments
from contextpilot.rollout.services import Services
from contextpilot.settings import DocumentSettings, Settings
from contextpilot.tasks.task import DocumentRef, Task
from tests.support.scripted import ScriptedPolicy, in_order
from tests.support.tokenizers import FEW_TOOLS, agent_with, renderer_for
from tests.support.trees import build_row

QUESTION = "Who keeps the lantern?"
# With `DOCUMENTS`, each paragraph is longer than a chunk.
TEXT = "\n\n".join(
    " ".join(f"On day {day} the keeper of the {place} counted {day * 7} ships." for day in range(1, 16))
    for place in ("lantern", "harbour", "bridge", "tower")
)
DOCUMENTS = DocumentSettings(chunk_tokens=200, search_hits=2, highlights=1, highlight_chars=200)


def make_task(folder, text=TEXT, answer="B"):
    digest = hashlib.sha256(text.encode()).hexdigest()
    path = folder / f"{digest}.txt"
    path.write_bytes(text.encode())
    return Task("lantern", QUESTION, DocumentRef("log.txt", path, digest), answer, "test", "tasks.jsonl, row 1")


def opening_tokens(style="qwen3"):
    """The size of the first prompt. Tests state their limits relative to it."""
    return len(renderer_for(style).render(agent_with().messages(agent_with().start(QUESTION))))


def tight_limits(room, style="qwen3", **others):
    """Cleanup starts `room` tokens after the first prompt."""
    cleanup = opening_tokens(style) + room
    return {"cleanup_tokens": cleanup, "stop_tokens": cleanup + 200} | others


def make_settings(**sections):
    return Settings(**{"documents": DOCUMENTS, "grader": "exact"} | sections)


def make_runner(style="qwen3", tools=FEW_TOOLS, services=None, **sections):
    settings = make_settings(**sections)
    return QueryRunner(settings, agent_with(tools), renderer_for(style, tools), services or Services(settings, Keys()))


async def play(task, *turns, style="qwen3", tools=FEW_TOOLS, **sections):
    """One episode of these turns: its tree, and the policy that saw its requests."""
    policy = ScriptedPolicy(renderer_for(style, tools), in_order(turns))
    return await make_runner(style, tools, **sections).evaluate(task, policy), policy


def segment_ids(tree, episode=0):
    return [[node.id for node in turns] for turns in episode_segments(tree, episode)]


def episode_rows(tree, episode=0):
    return [build_row(tree, ids[0], ids[-1]) for ids in segment_ids(tree, episode)]


def trained(row):
    return [token_id for token_id, counts in zip(row.response, row.mask, strict=True) if counts]
