from dataclasses import replace

from contextpilot.messages import Message, ToolCall
from contextpilot.policy.policy import Completion
from contextpilot.rendering.calls import ParsedTurn
from tests.support.episodes import make_runner, play, tight_limits
from tests.support.scripted import ScriptedPolicy, call, in_order, wander
from tests.support.tokenizers import renderer_for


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
