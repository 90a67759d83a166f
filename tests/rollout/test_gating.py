import random
from itertools import pairwise

import pytest

from contextpilot.agent.agent import Agent
from contextpilot.clients.keys import Keys
from contextpilot.files import CONFIG_DIR
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.services import Services
from tests.support.episodes import make_settings, tight_limits, trained
from tests.support.scripted import ScriptedPolicy, call
from tests.support.tokenizers import FEW_TOOLS, renderer_for
from tests.support.trees import build_row

AGENT = {"tools": FEW_TOOLS, "gating": True, "system_prompt_file": str(CONFIG_DIR / "short_system_prompt.txt")}


def offered(request):
    return tuple(schema["function"]["name"] for schema in request.tools)


def mostly_obey(request):
    chance = random.Random(f"obey {request.seed}")
    name = chance.choice(offered(request) if chance.random() < 0.85 else FEW_TOOLS)
    arguments = {
        "plan": {"strategy": "Look."},
        "buildIndex": {},
        "searchEngine": {"keyword": chance.choice(["lantern", "absent"])},
        "readChunk": {"chunk_id": chance.randrange(4)},
        "note": {"key": "k", "summary": "s", "content": "c"},
        "deleteContext": {"msg_id": len(request.messages) - 1},
        "finish": {"answer": chance.choice("AB")},
    }
    return call(name, **arguments[name])


@pytest.mark.parametrize("room", [200, 3000])
async def test_gating_holds_in_branches_with_exact_tokens(task, room):
    limits = tight_limits(room, turns=16, turn_tokens=64)
    settings = make_settings(agent=AGENT, limits=limits, rollout={"initial": 2, "row_budget": 36})
    renderer = renderer_for()
    policy = ScriptedPolicy(renderer, mostly_obey)

    tree = await QueryRunner(settings, Agent(settings.agent), renderer, Services(settings, Keys())).train(
        task, policy, 1
    )

    assert any(node.inserted for node in tree.nodes) == (room == 200)
    assert any(node.tool_error for node in tree.nodes)
    sampled = [node for node in tree.nodes if not node.inserted]
    assert {node.starts_segment for node in sampled} == {True, False}
    for node in sampled:
        request = policy.request_of(node)
        prompt = renderer.codec.decode(tree.prompt_ids(node.id))
        listed = prompt.rpartition("<tools>")[2].partition("</tools>")[0]
        assert tree.prompt_ids(node.id) == list(request.token_ids)
        assert request.require_call
        assert node.offer == offered(request) == tuple(name for name in FEW_TOOLS if f'"name": "{name}"' in listed)
        assert node.tool_error == (node.message.calls[0].name not in node.offer)
    branches = [number for number, episode in enumerate(tree.episodes) if episode.resamples is not None]
    assert branches
    for number in branches:
        assert tree.own_turns(number)[0].offer == tree.nodes[tree.episodes[number].resamples].offer
    for episode in tree.episodes:
        turns = [node for node in tree.path(episode.last_node) if not node.inserted]
        assert all(after.starts_segment for before, after in pairwise(turns) if before.offer != after.offer)
    for segment in tree.segments:
        outputs = [node.output for node in tree.path(segment.node) if node.id >= segment.first_node]
        assert trained(build_row(tree, segment.first_node, segment.node)) == list(sum(outputs, ()))
