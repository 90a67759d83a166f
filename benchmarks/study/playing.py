"""The study's agent in this process, for what needs no trainer."""

import asyncio
import os
from pathlib import Path
from unittest.mock import patch

from benchmarks.speed.launching import clean_environment
from contextpilot.agent.agent import Agent
from contextpilot.clients.keys import Keys
from contextpilot.engine.embedded import EmbeddedEngine, EmbeddedPolicy
from contextpilot.rendering.loading import load_renderer
from contextpilot.rollout.query import QueryRunner, run_together
from contextpilot.rollout.services import Services
from contextpilot.settings import Sampling, Settings
from contextpilot.settings.loading.compose import read_settings
from contextpilot.tasks.reader import stream_tasks
from contextpilot.training.config import compose_train


def study_settings() -> Settings:
    with patch.dict(os.environ, clean_environment(), clear=True):
        return read_settings(compose_train(["recipe=quickstart"]))


def solved(model: Path, task_file: Path, *, greedy: bool = False) -> str:
    """A 1 or a 0 for each task."""
    settings = study_settings()
    agent = Agent(settings.agent)
    renderer = load_renderer(model, agent.tool_schemas, settings.template)
    runner = QueryRunner(settings, agent, renderer, Services(settings, Keys()))
    engine = EmbeddedEngine(model, len(renderer.tokenizer))
    policy = EmbeddedPolicy(engine, Sampling(temperature=0) if greedy else settings.sampling)
    tasks = list(stream_tasks(task_file, task_file.parent / "documents"))
    trees = asyncio.run(run_together(runner.evaluate(task, policy) for task in tasks))
    return "".join(str(int(bool(tree.nodes[-1].correct))) for tree in trees)
