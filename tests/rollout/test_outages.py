"""Rewards under faults equal those of a clean run: a flaky judge, and a real search server that restarts."""

import asyncio
import json
import random
from dataclasses import replace

from contextpilot.clients.keys import Keys
from contextpilot.rollout.services import Services
from tests.support.episodes import make_runner, make_settings, make_task
from tests.support.openai_server import OpenAIServer, flaky, honest_judge
from tests.support.scripted import ScriptedPolicy, call
from tests.support.search_server import shared_server
from tests.support.tokenizers import renderer_for

PLACES = ("lantern", "harbour", "bridge", "tower")
QUERIES = 16


def search_then_answer(request):
    """The answer follows from the hits, so a search that went wrong would show in the reward."""
    chance = random.Random(request.seed)
    if len(request.messages) == 2:
        return call("buildIndex")
    hits = json.loads(request.messages[-1].content).get("retrieved_chunks")
    if hits is None or chance.random() < 0.3:
        return call("searchEngine", keyword=chance.choice(PLACES))
    # Spelt in many ways, so that most answers need a call of their own.
    return call("finish", answer=f"chunk {hits[0]['chunk_id'] if hits else 'none'}" + "!" * chance.randrange(20))


async def train_all(tasks, server, judge, restart=False):
    sections = {
        "grader": "auto",
        "judge": {"base_url": judge.url, "model": judge.model, "timeout": 3},
        "search": {"port": server.port, "index_prefix": "outages"},
        "rollout": {"initial": 4, "row_budget": 12, "rows_per_branch": 2},
        "limits": {"turns": 6},
    }
    services = Services(make_settings(**sections), Keys())
    runner, policy = make_runner(services=services, **sections), ScriptedPolicy(renderer_for(), search_then_answer)
    try:
        trees = await asyncio.gather(*(runner.train(task, policy, 1) for task in tasks[: QUERIES // 2]))
        if restart:
            await asyncio.to_thread(server.stop)
        later = asyncio.gather(*(runner.train(task, policy, 1) for task in tasks[QUERIES // 2 :]))
        if restart:
            await asyncio.to_thread(server.start)
        return [*trees, *await later], services.usage
    finally:
        await services.aclose()


async def test_faults_bend_no_reward(tmp_path):
    server, task = shared_server(), make_task(tmp_path, answer="chunk 0")
    tasks = [replace(task, id=str(number), question=f"Where is fact {number}?") for number in range(QUERIES)]

    with OpenAIServer(honest_judge) as judge:
        clean, _ = await train_all(tasks, server, judge)
    with OpenAIServer(flaky(honest_judge, 0.3)) as judge:
        faulty, usage = await train_all(tasks, server, judge, restart=True)

    def rewards(trees):
        return {
            (tree.task_id, number, episode.resamples): tree.nodes[episode.last_node].reward
            for tree in trees
            for number, episode in enumerate(tree.episodes)
        }

    expected = rewards(clean)
    assert (len(expected), set(expected.values()) - {-0.5}) == (128, {0, 1})
    assert 0.2 < usage["judge/failures"] / usage["judge/calls"] < 0.45
    assert usage["search/failures"] > 0
    assert rewards(faulty) == expected
    assert [tree.segments for tree in faulty] == [tree.segments for tree in clean]
