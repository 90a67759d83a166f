import asyncio
import random
from collections import Counter
from dataclasses import replace

import pytest

from contextpilot.agent.agent import Agent
from contextpilot.clients.keys import Keys
from contextpilot.errors import UserError
from contextpilot.messages import Message, ToolCall
from contextpilot.policy.policy import Completion
from contextpilot.rendering.calls import ParsedTurn
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.services import Services
from contextpilot.settings import AgentSettings, Settings
from tests.support.episodes import make_runner, play, tight_limits, trained
from tests.support.scripted import ScriptedPolicy, call, in_order, wander
from tests.support.tokenizers import renderer_for
from tests.support.trees import build_row

INDEX, READ, RIGHT = call("buildIndex"), call("readChunk", chunk_id=0), call("finish", answer="B")
SMALL = {"limits": {"turns": 5}, "rollout": {"initial": 3, "row_budget": 20, "rows_per_branch": 3}}


class Watched(ScriptedPolicy):
    """Awaits `before(request)` ahead of each turn."""

    def __init__(self, choose, before):
        super().__init__(renderer_for(), choose)
        self._before = before

    async def complete(self, request):
        await self._before(request)
        return await super().complete(request)


async def pause(rounds):
    for _ in range(rounds):
        await asyncio.sleep(0)


def three_turns(request):
    return {2: INDEX, 4: READ, 6: RIGHT}[len(request.messages)]


async def test_a_branch_starts_just_before_its_action_and_inherits_its_past_without_training_on_it(task):
    parent = [call("guess"), INDEX, READ, call("finish", answer="A")]
    policy = ScriptedPolicy(renderer_for(), in_order(parent, [RIGHT]))
    tree = await make_runner(rollout={"initial": 1, "row_budget": 7, "branching": "context"}).train(task, policy, 1)

    action, again = policy.requests[2], policy.requests[4]
    assert [(episode.last_node, episode.resamples) for episode in tree.episodes] == [(3, None), (4, 2)]
    assert (again.token_ids, again.messages) == (action.token_ids, action.messages)
    assert again.seed != action.seed
    # The parent's mistake costs the branch too.
    assert [(segment.node, segment.reward) for segment in tree.segments] == [(2, -0.5), (3, -0.5), (4, 0.5)]
    row = build_row(tree, tree.segments[-1].first_node, 4)
    assert (row.prompt, trained(row)) == (list(action.token_ids), list(tree.nodes[4].output))


async def test_a_branch_has_only_the_turns_and_the_notes_that_were_there_before_its_action(task):
    plan = call("plan", strategy="Wait.")
    note = call("note", key="later", summary="A long summary. " * 30, content="c")
    policy = ScriptedPolicy(renderer_for(), in_order([INDEX, note, RIGHT], [plan] * 9))
    rollout = {"initial": 1, "row_budget": 7, "branching": "context"}
    tree = await make_runner(limits={"turns": 3}, rollout=rollout).train(task, policy, 1)
    assert [node.id for node in tree.path(tree.episodes[1].last_node)] == [0, 3, 4]
    assert tree.nodes[4].stop_reason == "turn_limit"
    assert ["later" in request.messages[1].content for request in policy.requests] == [False, False, True, False, False]


@pytest.mark.parametrize(("bound", "expected"), [(1, 1), (3, 3), (64, 4)])
async def test_no_more_branches_run_at_once_than_the_bound(task, bound, expected):
    sessions, waiting, peak = {}, Counter(), 0

    async def count(request):
        nonlocal peak
        is_branch = sessions.setdefault(request.session, len(sessions)) >= 2
        waiting[is_branch] += 1
        peak = max(peak, waiting[True])
        await pause(3)
        waiting[is_branch] -= 1

    runner = make_runner(rollout={"initial": 2, "concurrent_branches": bound})
    tree = await runner.train(task, Watched(three_turns, count), 1)
    assert (len(tree.episodes), peak) == (6, expected)


async def test_a_branchs_session_names_its_rollouts(task):
    policy = ScriptedPolicy(renderer_for(), three_turns)
    await make_runner(rollout={"initial": 2}).train(task, policy, 1)
    sessions = {request.session for request in policy.requests}
    families = Counter(session.partition("/")[0] for session in sessions)
    assert families.keys() < sessions and list(families.values()) == [3, 3]


async def test_evaluation_never_branches_and_its_seeds_ignore_the_step(task):
    early, late = (ScriptedPolicy(renderer_for(), three_turns) for _ in range(2))
    tree = await make_runner().evaluate(task, early, episodes=2, step=1)
    await make_runner().evaluate(task, late, episodes=2, step=9)
    assert ([episode.resamples for episode in tree.episodes], tree.segments) == ([None, None], ())
    assert len({request.seed for request in early.requests}) == 6
    assert early.requests == late.requests


async def test_the_same_seed_gives_the_same_tree_whatever_the_timing(task):
    trees, orders = [], set()
    for timing in range(3):
        policy = Watched(wander, lambda request, t=timing: pause(random.Random(request.seed + t).randrange(30)))
        runner = make_runner(**SMALL | {"rollout": SMALL["rollout"] | {"concurrent_branches": 1 + 4 * timing}})
        trees.append(await runner.train(task, policy, 1))
        orders.add(tuple(request.seed for request in policy.requests))
    assert len(orders) == 3
    assert len(trees[0].episodes) > 3
    assert trees[0] == trees[1] == trees[2]


async def test_no_two_turns_share_a_seed_across_run_seeds_steps_and_tasks(task):
    policy = ScriptedPolicy(renderer_for(), three_turns)
    for seed, step, task_id in ((1, 1, "a"), (2, 1, "a"), (1, 2, "a"), (1, 1, "b")):
        await make_runner(rollout={"initial": 2, "seed": seed}).train(replace(task, id=task_id), policy, step)
    # A query has two rollouts of three turns, and of each a branch of three turns and one of two.
    assert len({request.seed for request in policy.requests}) == len(policy.requests) == 4 * 16


@pytest.mark.parametrize(("failing", "siblings"), [(1, {0}), (5, {2, 3, 4})], ids=["rollout", "branch"])
async def test_an_exception_in_the_policy_stops_the_query_and_cancels_the_siblings(task, failing, siblings):
    sessions, cancelled = {}, set()

    async def fail_or_hang(request):
        number = sessions.setdefault(request.session, len(sessions))
        if number == failing:
            raise UserError("a wrong key") from KeyError("the cause")
        if number in siblings:
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.add(number)

    with pytest.raises(UserError, match="a wrong key") as raised:
        await make_runner(rollout={"initial": 2}).train(task, Watched(three_turns, fail_or_hang), 1)
    assert isinstance(raised.value.__cause__, KeyError)
    assert cancelled == siblings


async def test_an_exception_in_a_tool_stops_the_query_and_cancels_the_siblings(task):
    agent = Agent(AgentSettings(extra_tools=("tests.agent.custom_tools:crash",)))
    policy = ScriptedPolicy(renderer_for(), in_order([INDEX] * 100, [call("crash")]))
    with pytest.raises(ZeroDivisionError):
        await QueryRunner(Settings(), agent, renderer_for(), Services(Settings(), Keys())).evaluate(
            task, policy, episodes=2
        )
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_an_episode_is_the_same_alone_as_among_others(task):
    runner, policy = make_runner(limits={"turns": 4}), ScriptedPolicy(renderer_for(), wander)
    together = await runner.evaluate(task, policy, 2)
    alone = await runner.evaluate(task, policy, first=1)
    draws = [[node.entropy for node in turns] for turns in (alone.nodes, together.own_turns(1), together.own_turns(0))]
    assert draws[0] == draws[1] != draws[2]


async def test_each_turn_is_reported_as_it_ends_inserted_ones_too(task):
    script = [call("buildIndex"), call("readChunk", chunk_id=0), call("finish", answer="B")]
    policy, seen = ScriptedPolicy(renderer_for(), in_order(script)), []
    await make_runner(limits=tight_limits(300)).evaluate(
        task, policy, on_turn=lambda turn: seen.append((turn.message.calls[0].name, len(policy.requests)))
    )
    assert seen == [("buildIndex", 1), ("readChunk", 2), ("deleteContext", 2), ("finish", 3)]


async def test_a_task_with_no_answer_is_never_graded(task):
    tree, policy = await play(replace(task, answer=""), call("finish", answer="Ada"), grader="auto")
    (node,) = tree.nodes
    assert (node.answer, node.stop_reason) == ("Ada", "finished")
    assert node.correct is node.reward is node.failure is None
    assert (policy.requests[0].tools, policy.requests[0].require_call) == (None, False)


async def test_a_policys_own_message_counts_and_not_its_tokens(task):
    class Chat:
        async def complete(self, request):
            message = Message("assistant", calls=(ToolCall("finish", {"answer": "B"}),))
            return Completion(renderer_for().codec.encode(call("finish", answer="A")), (), 0, ParsedTurn(message, 1))

    (node,) = (await make_runner().evaluate(task, Chat())).nodes
    assert (node.answer, node.correct, node.malformed_calls) == ("B", True, 1)
