import json

import pytest

from contextpilot.rollout.metrics import episode_metrics, summarize, tree_metrics
from tests.support.episodes import make_runner, make_task, play, tight_limits
from tests.support.scripted import ScriptedPolicy, call, in_order
from tests.support.tokenizers import FEW_TOOLS, renderer_for

RIGHT, WRONG = call("finish", answer="B"), call("finish", answer="A")
INDEX, MISTAKE = call("buildIndex"), call("deleteContext", msg_id=0)
RAMBLE = call("plan", strategy="Read on. " * 200)
MALFORMED = '<tool_call>\n{"arguments": {}}\n</tool_call>'
# The turns; then the stop reason and the reward, with three turns allowed and no room for a ramble.
CASES = {
    "right": ([RIGHT], "finished", 1),
    "wrong": ([WRONG], "finished", 0),
    "right on the last turn": ([INDEX, INDEX, RIGHT], "finished", 1),
    "right after a mistake": ([MISTAKE, INDEX, RIGHT], "finished", 0.5),
    "right after two mistakes": ([MISTAKE, MISTAKE, RIGHT], "finished", 0.5),
    "wrong after a mistake": ([MISTAKE, WRONG], "finished", -0.5),
    "right after an unknown tool": ([call("guess"), RIGHT], "finished", 0.5),
    "right after a finish with no answer": ([call("finish"), RIGHT], "finished", 0.5),
    "a second call is not run": ([INDEX + WRONG, RIGHT], "finished", 1),
    "the answer with no call": (["B"], "no_call", -0.5),
    "an empty turn": ([INDEX, []], "no_call", -0.5),
    "a malformed call": ([MALFORMED], "no_call", -0.5),
    "no call after a mistake": ([MISTAKE, "B"], "no_call", -1),
    "out of turns": ([INDEX] * 3, "turn_limit", -0.5),
    "out of turns after a mistake": ([MISTAKE] * 3, "turn_limit", -0.5),
    "out of tokens": ([RAMBLE], "token_limit", -0.5),
    "out of tokens after a mistake": ([MISTAKE, RAMBLE], "token_limit", -0.5),
}


@pytest.mark.parametrize(("turns", "stop_reason", "reward"), CASES.values(), ids=CASES)
async def test_the_last_turn_alone_carries_the_stop_reason_and_the_reward(task, turns, stop_reason, reward):
    tree, _ = await play(task, *turns, limits=tight_limits(300, turns=3))
    endings = [(node.stop_reason, node.reward) for node in tree.nodes]
    assert endings == [(None, None)] * (len(turns) - 1) + [(stop_reason, reward)]


def tokens_of(*turns):
    return sum(len(renderer_for().codec.encode(turn)) + 1 for turn in turns)


@pytest.mark.parametrize(
    ("limit", "stop_reason", "reward"),
    [
        (tokens_of(INDEX, INDEX, RIGHT), "finished", 1),
        (tokens_of(INDEX, INDEX) + 3, "token_limit", -0.5),
        (tokens_of(INDEX, INDEX), "token_limit", -0.5),
        (1, "token_limit", -0.5),
    ],
)
async def test_an_episode_generates_no_more_than_episode_tokens(task, limit, stop_reason, reward):
    tree, _ = await play(task, INDEX, INDEX, RIGHT, limits={"episode_tokens": limit})
    assert sum(len(node.output) for node in tree.nodes) == limit
    assert (tree.nodes[-1].stop_reason, tree.nodes[-1].reward) == (stop_reason, reward)


async def test_a_branch_counts_its_parents_turns_towards_episode_tokens(task):
    limit = tokens_of(INDEX) * 3 + 2
    runner = make_runner(
        rollout={"initial": 1, "row_budget": 8, "rows_per_branch": 1}, limits={"episode_tokens": limit}
    )
    tree = await runner.train(task, ScriptedPolicy(renderer_for(), lambda _: INDEX), 1)
    generated = [sum(len(node.output) for node in tree.path(episode.last_node)) for episode in tree.episodes]
    assert generated == [limit] * 4


@pytest.mark.parametrize(("answer", "reward"), [("the assistant manager", 1), ("manager", 0)])
async def test_an_answer_that_holds_a_role_name_is_graded_on_its_words(tmp_path, answer, reward):
    tree, _ = await play(make_task(tmp_path, answer="The assistant manager"), INDEX, call("finish", answer=answer))
    assert (tree.nodes[-1].answer, tree.nodes[-1].reward) == (answer, reward)


async def test_only_the_call_after_a_think_block_runs(task):
    tree, _ = await play(task, INDEX, f"<think>\n{call('deleteContext', msg_id=3)}\n</think>\n\n{RIGHT}")
    last = tree.nodes[-1]
    assert ([made.name for made in last.message.calls], len(last.results), last.reward) == (["finish"], 1, 1)


@pytest.mark.parametrize("arguments", ['{"chunk_id": "3"}', '"{\\"chunk_id\\": 3}"'])
async def test_a_quoted_number_and_quoted_arguments_work(task, arguments):
    tree, _ = await play(
        task, INDEX, f'<tool_call>{{"name": "readChunk", "arguments": {arguments}}}</tool_call>', RIGHT
    )
    assert (json.loads(tree.nodes[1].results[0])["chunk_id"], tree.nodes[-1].reward) == (3, 1)


@pytest.mark.parametrize("body", ['{"arguments": {}}', '{"name": "fin', '{"name": "finish", "arguments": ["B"]}'])
async def test_a_malformed_call_is_counted_and_logs_nothing(task, body, caplog):
    tree, _ = await play(task, f"<tool_call>{body}</tool_call>")
    assert [(node.malformed_calls, node.reward) for node in tree.nodes] == [(1, -0.5)]
    assert not caplog.records


async def test_metrics_are_means_over_the_scored_initial_rollouts(task):
    scripts = [RIGHT], [call("guess"), INDEX, RIGHT], [MALFORMED], [INDEX, WRONG], [RIGHT]
    tree = await make_runner().evaluate(task, ScriptedPolicy(renderer_for(), in_order(*scripts)), 5)
    unscored = tree.nodes[-1].model_copy(update={"reward": None})
    tree = tree.model_copy(update={"nodes": (*tree.nodes[:-1], unscored)})
    metrics = episode_metrics([summarize(tree)], FEW_TOOLS)
    expected = {"episodes": 4, "accuracy": 0.5, "reward": 0.25, "turns": 1.75, "tool_errors": 0.25, "cleanups": 0}
    expected |= {"malformed_calls": 0.25, "stop/finished": 0.75, "stop/no_call": 0.25, "calls/buildIndex": 0.5}
    assert {name: metrics[name] for name in expected} == expected
    # Nothing was deleted, so each episode's last prompt is its largest.
    last_prompts = [tree.prompt_ids(episode.last_node) for episode in tree.episodes[:4]]
    assert metrics["peak_tokens"] == sum(map(len, last_prompts)) / 4
    assert "calls/guess" not in metrics


async def test_rewards_1_0_1_0_with_unequal_segment_counts_form_one_group(task):
    read = call("readChunk", chunk_id=0)
    policy = ScriptedPolicy(
        renderer_for(), in_order([INDEX, read, read, RIGHT], [WRONG], [INDEX, read, RIGHT], [WRONG])
    )
    tree = await make_runner(rollout={"initial": 4, "branching": "none"}).train(task, policy, 1)
    # Five 1s and two 0s: mean 5/7, sample deviation sqrt(5/21).
    good, bad = 0.58554, -1.46385
    advantages = [segment.advantage for segment in tree.segments]
    assert advantages == pytest.approx([good, good, good, bad, good, good, bad], abs=1e-5)
    sampled = sum(len(completion.token_ids) for _, completion in policy.exchanges)
    expected = {"branches": 0, "rows": 7, "has_signal": 1, "sampled_tokens": sampled, "dropped_queries": 0}
    assert tree_metrics([summarize(tree)]) == expected | {"no_signal_share": 0}
