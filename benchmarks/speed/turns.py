"""Host time a turn: all that the episode loop does but for the policy, searches and compressions.

The workload's policy runs at the recipe's own limits, with all 18 tools, and never finishes: its prompt grows to the
cleanup threshold and stays there until a limit ends the episode. In each repeat our side starts with empty caches.
"""

import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed.baselines import WholePrompter
from benchmarks.speed.english import TOKENIZER, english_task, real_tokenizer
from benchmarks.speed.replay import Replay
from benchmarks.speed.timing import interleaved, ratio, spread
from benchmarks.speed.workload_policy import WorkloadPolicy
from contextpilot.agent.agent import Agent
from contextpilot.documents.document import build_document
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.state import Prompter
from contextpilot.settings import Settings

ENDLESS = 10**6
_DOCUMENT_TOKENS = 120_000


def measure(repeats: int) -> dict[str, Any]:
    settings = Settings()
    agent = Agent(settings.agent)
    renderer = Renderer(real_tokenizer(), agent.tool_schemas)
    with tempfile.TemporaryDirectory() as folder:
        task = english_task(Path(folder), _DOCUMENT_TOKENS)
        document = build_document(task.document.name, task.document.read(), renderer.codec.plain, settings.documents)
    replay = Replay(task, document, WorkloadPolicy(renderer, 1, ENDLESS), seed=0)
    episode, _ = replay.play(Prompter(agent, renderer, settings.limits))
    prompts = [node.tokens_before for node in episode.nodes if not node.inserted]

    def milliseconds(kind: type[Prompter]) -> float:
        fresh = renderer if kind is WholePrompter else Renderer(real_tokenizer(), agent.tool_schemas)
        tree, seconds = replay.play(kind(agent, fresh, settings.limits))
        if tree != episode:
            raise RuntimeError(f"{kind.__name__} gave another episode.")
        return 1000 * seconds / len(prompts)

    sides = {"baseline": partial(milliseconds, WholePrompter), "ours": partial(milliseconds, Prompter)}
    found = interleaved(sides, repeats)
    return {
        "turn_overhead_speedup": {
            **ratio(found["baseline"], found["ours"]),
            **{f"{side}_ms_a_turn": spread(values) for side, values in found.items()},
            "turns": len(prompts),
            "forced_cleanups": len(episode.nodes) - len(prompts),
            "segments": sum(node.starts_segment for node in episode.nodes),
            "mean_prompt_tokens": round(statistics.mean(prompts)),
            "longest_prompt_tokens": max(prompts),
            "tokenizer": f"{TOKENIZER} with Qwen3's template",
        }
    }
