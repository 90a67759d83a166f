"""The speed benchmark's workload and baselines."""

import asyncio

import pytest

from benchmarks.speed import baselines
from benchmarks.speed.workload import WorkloadPolicy, prepare, token_counts, trees
from contextpilot.agent.agent import Agent
from contextpilot.clients.keys import Keys
from contextpilot.rendering.loading import load_renderer
from contextpilot.rollout.services import Services
from contextpilot.settings.loading.compose import compose, read_settings

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("workload"), tasks=1)


def test_the_overrides_give_the_workloads_settings(workload):
    composed = read_settings(compose("data", workload.overrides, {}))
    for section in ("agent", "limits", "documents"):
        assert getattr(composed, section) == getattr(workload.settings, section)


def test_the_baseline_builds_a_document_for_each_rollout_and_gives_our_tree(workload, monkeypatch):
    builds, build = [], baselines.build_document
    monkeypatch.setattr(baselines, "build_document", lambda *arguments: builds.append(1) or build(*arguments))
    settings, agent = workload.settings, Agent(workload.settings.agent)
    renderer = load_renderer(workload.tokenizer, agent.tool_schemas, settings.template)
    assert len(renderer.tokenizer) == 2048
    runner = baselines.BaselineQueryRunner(settings, agent, renderer, Services(settings, Keys()))
    tree = asyncio.run(runner.train(workload.tasks[0], WorkloadPolicy(renderer, workload.scale), 1))
    assert [tree] == trees(workload)
    assert len(builds) == sum(
        not episode.resamples or tree.nodes[episode.resamples].parent is None for episode in tree.episodes
    )
    assert len({node.output for node in tree.nodes if node.parent is None}) >= 8
    assert token_counts([tree])["rows"] == 128
