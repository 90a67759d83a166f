"""How long `contextpilot view` takes on a run of 1,000 trees, and how long its page takes to open.

    python -m benchmarks.report_size

It needs the test extra and Chromium. The trees come from the real episode loop, with a scripted reader for a policy.
A few are made of each size and repeated; the page compresses each tree alone, so it gains nothing from that.
"""

import argparse
import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from benchmarks.browser import READY, open_browser
from benchmarks.speed.timing import seconds, spread
from contextpilot.agent.agent import Agent
from contextpilot.clients.keys import Keys
from contextpilot.policy.policy import Completion, Request
from contextpilot.rendering.loading import load_renderer, locate_tokenizer
from contextpilot.rendering.renderer import Renderer
from contextpilot.report.metadata import write_metadata
from contextpilot.rollout.metrics import episode_metrics, summarize, tree_metrics
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.services import Services
from contextpilot.rollout.tree import Tree
from contextpilot.settings import Settings
from contextpilot.tasks.task import DocumentRef, Task

ROOT = Path(__file__).parents[1]
_QUERIES_A_STEP, _DISTINCT_TREES = 8, 2
_SMALL = {
    "agent": {"tools": ["buildIndex", "readChunk", "finish"]},
    "documents": {"chunk_tokens": 24},
    "rollout": {"row_budget": 32},
}
# Each has its settings, and the chunks that an episode reads. The recipe's settings are the defaults.
SIZES: dict[str, tuple[dict[str, Any], int]] = {"small": (_SMALL, 3), "recipe": ({}, 12)}


@dataclass
class Reader:
    """Reads chunks at random and never deletes one, so its prompts stay at the cleanup threshold."""

    renderer: Renderer
    reads: int

    async def complete(self, request: Request) -> Completion:
        chance = random.Random(request.seed)
        calls = [call.name for message in request.messages for call in message.calls]
        call: dict[str, Any] = {"name": "readChunk", "arguments": {"chunk_id": chance.randrange(20)}}
        if not calls:
            call = {"name": "buildIndex", "arguments": {}}
        elif calls.count("readChunk") >= self.reads:
            call = {"name": "finish", "arguments": {"answer": chance.choice("AB")}}
        ids = [*self.renderer.codec.encode(f"<tool_call>\n{json.dumps(call)}\n</tool_call>"), self.renderer.end_id]
        return Completion(ids, [-chance.random() for _ in ids], chance.random())


def write_run(monitor: Path, size: str, count: int, tokenizer: Path) -> list[Tree]:
    sections, reads = SIZES[size]
    settings = Settings.model_validate(sections)
    agent = Agent(settings.agent)
    renderer = load_renderer(tokenizer, agent.tool_schemas, settings.template)
    write_metadata(monitor, size, settings, renderer.tokenizer.backend_tokenizer)
    # Real words in a random order, which compress worse than prose does.
    words = " ".join(path.read_text() for path in sorted((ROOT / "docs").glob("*.md"))).split()
    text = " ".join(random.Random(0).choices(words, k=80_000))
    (document := monitor / "document.txt").write_text(text)
    task = Task("task", "Which is it?", DocumentRef("text", document, sha256(text.encode()).hexdigest()), "A", "", "")

    async def play() -> list[Tree]:
        runner = QueryRunner(settings, agent, renderer, Services(settings, Keys()))
        return [await runner.train(task, Reader(renderer, reads), step) for step in range(_DISTINCT_TREES)]

    trees = asyncio.run(play())
    paths = [
        monitor / "trajectories" / f"{size}_step_{1 + at // _QUERIES_A_STEP:05}_query_{at % _QUERIES_A_STEP:04}.json"
        for at in range(count)
    ]
    for tree, path in zip(trees, paths, strict=False):
        tree.save(path)
    for at, path in list(enumerate(paths))[len(trees) :]:
        os.link(paths[at % len(trees)], path)
    queries = list(map(summarize, trees))
    figures = episode_metrics(queries, agent.tool_names) | tree_metrics(queries)
    record = {"format": "contextpilot.metrics/1", "experiment": size} | {f"rollout/{k}": v for k, v in figures.items()}
    steps = range(1, 1 + -(-count // _QUERIES_A_STEP))
    (monitor / "metrics.jsonl").write_text("".join(json.dumps(record | {"step": step}) + "\n" for step in steps))
    return trees


def measure(folder: Path, size: str, arguments: argparse.Namespace) -> dict[str, Any]:
    monitor, out = folder / size, folder / f"{size}.html"
    trees = write_run(monitor, size, arguments.trees, locate_tokenizer(arguments.tokenizer))
    command = [sys.executable, "-m", "contextpilot", "view", str(monitor), "--out", str(out)]
    times: dict[str, list[float]] = {"command": [], "page_load": [], "click_on_tree": []}
    for _ in range(arguments.repeats):
        times["command"].append(seconds(partial(subprocess.run, command, check=True, capture_output=True)))
        with open_browser() as browser, browser.new_page() as page:
            actions: dict[str, tuple[Callable[[], object], str]] = {
                "page_load": (partial(page.goto, out.as_uri()), READY),
                "click_on_tree": (page.locator("td a").first.click, ".prompt"),
            }
            for name, (act, shown) in actions.items():
                times[name].append(seconds(act) + seconds(partial(page.wait_for_selector, shown)))
            held = page.locator('script[id^="tree"]').count()
    return {
        "trees": arguments.trees,
        "trees_in_page": held,
        "rows_a_tree": max(len(tree.segments) for tree in trees),
        "longest_prompt": max(node.tokens_before for tree in trees for node in tree.nodes if not node.inserted),
        "tree_megabytes": round(sum(path.stat().st_size for path in monitor.glob("trajectories/*")) / 1e6, 1),
        "page_megabytes": round(out.stat().st_size / 1e6, 1),
        **{f"{name}_seconds": spread(values) for name, values in times.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trees", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps({size: measure(Path(folder), size, arguments) for size in SIZES}, indent=2))


if __name__ == "__main__":
    main()
