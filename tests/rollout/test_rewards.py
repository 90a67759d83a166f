import json

import pytest

from contextpilot.errors import UserError
from contextpilot.rollout.metrics import episode_metrics, summarize, tree_metrics
from tests.support.episodes import TEXT, make_runner, make_task, play, tight_limits
from tests.support.scripted import ScriptedPolicy, call, in_order
from tests.support.tokenizers import FEW_TOOLS, renderer_for

OWN = "tests.support.own_strategies"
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
    expected |= {"no_signal_share": 0, "queries": 1, "generated_tokens": sampled, "repeated_branch_share": 0}
    assert tree_metrics([summarize(tree)]) == expected


async def test_the_penalties_and_the_token_cost_are_settings_and_each_part_is_a_metric(task):
    reward = {"no_call_penalty": 0.25, "error_penalty": 2, "token_cost": 10}
    tree, _ = await play(task, MISTAKE, "B", reward=reward)
    parts = {"no_call_penalty": -0.25, "error_penalty": -2, "token_cost": -tokens_of(MISTAKE, "B") / 100}
    assert tree.nodes[-1].reward == pytest.approx(sum(parts.values()))
    metrics = episode_metrics([summarize(tree)], FEW_TOOLS)
    assert {name: metrics[f"reward_parts/{name}"] for name in ("outcome", *parts)} == parts | {"outcome": 0}


@pytest.mark.parametrize(
    ("grader", "truth", "answer", "reward"),
    [
        ("f1", "the old lighthouse keeper", "keeper", 0.5),
        ("f1", "the old lighthouse keeper", "Old lighthouse keeper.", 1),
        ("f1", "B", "B. The keeper", 1),
        (f"{OWN}:a_third", "B", "B", 1 / 3),
    ],
)
async def test_a_grader_gives_partial_credit_and_only_1_solves_a_task(tmp_path, grader, truth, answer, reward):
    tree, _ = await play(make_task(tmp_path, answer=truth), call("finish", answer=answer), grader=grader)
    assert (tree.nodes[-1].reward, tree.nodes[-1].correct) == (pytest.approx(reward), reward == 1)


@pytest.mark.parametrize("reward", [{"function": f"{OWN}:short_and_right"}, {"token_cost": 1}])
async def test_a_branchs_reward_counts_the_turns_that_it_inherits(task, reward):
    runner = make_runner(rollout={"initial": 1, "row_budget": 8, "rows_per_branch": 1}, reward=reward)
    policy = ScriptedPolicy(renderer_for(), lambda request: INDEX if len(request.messages) < 8 else RIGHT)
    rewards = (await runner.train(task, policy, 1)).rewards()
    expected = 0.6 if "function" in reward else 1 - tokens_of(INDEX, INDEX, INDEX, RIGHT) / 1000
    assert list(rewards.values()) == pytest.approx([expected] * 4)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"reward": {"function": f"{OWN}:broken_reward"}}, "broken_reward, on the task 'lantern', raised IndexError"),
        ({"reward": {"function": f"{OWN}:no_reward"}}, "no_reward, on the task 'lantern', returned inf"),
        ({"grader": f"{OWN}:too_generous"}, "too_generous returned 1.5 on the task 'lantern'"),
    ],
)
async def test_a_faulty_function_stops_the_run_with_its_name_and_the_task(task, sections, message):
    with pytest.raises(UserError, match=message):
        await play(task, RIGHT, **sections)


@pytest.mark.parametrize(
    ("answers", "had_signal", "rollouts"), [("BB", False, 2), ("AB", False, 5), ("AA", True, 5), ("AA", False, 2)]
)
async def test_extra_rollouts_go_where_rewards_differ_or_did_the_last_time(task, answers, had_signal, rollouts):
    scripts = [[call("finish", answer=answer)] for answer in answers + "BBB"]
    runner = make_runner(rollout={"initial": 2, "extra": 3, "branching": "none", "credit": "outcome"})
    tree = await runner.train(task, ScriptedPolicy(renderer_for(), in_order(*scripts)), 1, had_signal=had_signal)
    assert len(tree.initial_rollouts()) == len(tree.segments) == rollouts


@pytest.mark.parametrize(
    "padding",
    [[call("readChunk", chunk_id=0)] * 2, [call("note", key="k", summary="s", content=TEXT[:800])], [RAMBLE] * 2],
    ids=["rereading", "copying a chunk", "stalling"],
)
@pytest.mark.parametrize("credit", ["subtree", "outcome", "pooled"])
async def test_turns_that_do_not_change_the_outcome_earn_no_credit(task, padding, credit):
    start = [INDEX, call("readChunk", chunk_id=0)]
    # Long episodes mostly succeed here, which must not rub off on a long one that fails.
    endings = [[*padding, RIGHT], [*padding, RIGHT], [*padding, RIGHT], [RIGHT], [*padding, WRONG], [WRONG], [WRONG]]
    runner = make_runner(rollout={"initial": len(endings), "branching": "none", "credit": credit})
    tree = await runner.train(task, ScriptedPolicy(renderer_for(), in_order(*(start + each for each in endings))), 1)
    by_reward = {0: [], 1: []}
    for segment in tree.segments:
        by_reward[segment.reward] += segment.turn_advantages or [segment.advantage]
    for reward, advantages in by_reward.items():
        assert advantages == pytest.approx([advantages[0]] * len(advantages)) and (advantages[0] > 0) == reward
