import json

import pytest

from contextpilot.rollout.metrics import summarize
from tests.support.episodes import episode_rows, opening_tokens, play, segment_ids, tight_limits, trained
from tests.support.scripted import call
from tests.support.tokenizers import renderer_for

INDEX, FINISH = call("buildIndex"), call("finish", answer="B")
READ = call("readChunk", chunk_id=0)
# The results are messages 3 (index), 5 (search), 7 (read) and 9 (the newest read).
TURNS = INDEX, call("searchEngine", keyword="lantern"), READ, call("readChunk", chunk_id=1), FINISH


def deleted(tree):
    return [node.message.calls[0].arguments["msg_id"] for node in tree.nodes if node.inserted]


def window(tokens):
    return {"cleanup_tokens": tokens, "stop_tokens": tokens, "context_tokens": tokens}


async def size_after(task, *turns):
    """The prompt that follows these turns when nothing limits it."""
    tree, _ = await play(task, *turns, FINISH)
    return tree.nodes[-1].tokens_before


async def test_cleanup_starts_one_token_past_the_threshold_and_stops_once_the_prompt_fits(task):
    size = await size_after(task, *TURNS[:-1])
    at_threshold, _ = await play(task, *TURNS, limits={"cleanup_tokens": size})
    past, policy = await play(task, *TURNS, limits={"cleanup_tokens": size - 1})
    assert (deleted(at_threshold), len(deleted(past))) == ([], 1)
    assert past.nodes[3].tokens_after == size
    assert past.nodes[4].tokens_after == len(policy.requests[-1].token_ids) < size
    assert json.loads(policy.requests[-1].messages[deleted(past)[0]].content)["message"] == "[deleted]"
    assert past.nodes[-1].reward == 1


async def test_the_largest_result_goes_first_and_the_newest_read_last(task):
    ramble = call("plan", strategy="Read on. " * 400)
    size = await size_after(task, *TURNS[:-1])
    tree, _ = await play(task, *TURNS[:-1], ramble, FINISH, limits={"cleanup_tokens": size})
    search, read, newest = (renderer_for().codec.count(node.results[0]) for node in tree.nodes[1:4])
    assert search < min(read, newest)
    assert deleted(tree) == [7, 5, 9]
    assert summarize(tree).episodes[0].metrics["cleanups"] == 3


async def test_a_result_smaller_than_the_turn_that_deletes_it_is_left(task):
    tree, _ = await play(task, INDEX, call("searchEngine", keyword="absent"), FINISH, limits=tight_limits(60))
    assert tree.nodes[-1].tokens_before > opening_tokens() + 60
    assert (deleted(tree), tree.nodes[-1].reward) == ([], 1)


async def test_an_inserted_turn_is_context_without_loss_and_uses_up_no_turn(task):
    tree, _ = await play(task, INDEX, READ, FINISH, limits=tight_limits(300, turns=3))
    decode, rows = renderer_for().tokenizer.decode, episode_rows(tree)
    assert (deleted(tree), segment_ids(tree), tree.nodes[-1].reward) == ([5], [[0, 1], [3]], 1)
    assert [decode(trained(row)) for row in rows] == [f"{INDEX}<|im_end|>{READ}<|im_end|>", f"{FINISH}<|im_end|>"]
    assert call("deleteContext", msg_id=5) in decode(rows[1].prompt)


async def test_train_on_cleanup_gives_the_inserted_turn_loss_and_changes_no_prompt(task):
    _, without = await play(task, INDEX, READ, FINISH, limits=tight_limits(300))
    tree, policy = await play(task, INDEX, READ, FINISH, limits=tight_limits(300), rollout={"train_on_cleanup": True})
    decode, row = renderer_for().tokenizer.decode, episode_rows(tree)[1]
    assert segment_ids(tree) == [[0, 1], [2], [3]]
    assert decode(trained(row)) == f"<think>\n\n</think>\n\n{call('deleteContext', msg_id=5)}<|im_end|>"
    assert tree.nodes[1].results[0] in decode(row.prompt)
    assert policy.requests == without.requests
    assert [tree.prompt_ids(node) for node in (0, 1, 3)] == [list(request.token_ids) for request in policy.requests]


async def test_nothing_is_inserted_after_the_last_allowed_turn(task):
    tree, _ = await play(task, INDEX, READ, limits=tight_limits(300, turns=2))
    assert (deleted(tree), tree.nodes[-1].stop_reason) == ([], "turn_limit")


@pytest.mark.parametrize("train_on_cleanup", [False, True])
async def test_a_read_that_fills_the_window_exactly_ends_with_a_reason(task, train_on_cleanup):
    size = await size_after(task, INDEX, READ)
    tree, policy = await play(task, INDEX, READ, limits=window(size), rollout={"train_on_cleanup": train_on_cleanup})
    assert (tree.nodes[-1].stop_reason, tree.nodes[-1].reward) == ("token_limit", -0.5)
    assert len(policy.requests) == 2


@pytest.mark.parametrize("train_on_cleanup", [False, True])
async def test_a_read_that_fills_the_window_is_cleaned_up_where_the_threshold_is_lower(task, train_on_cleanup):
    size = await size_after(task, INDEX, READ)
    limits = window(size) | {"cleanup_tokens": size - 1}
    tree, _ = await play(task, INDEX, READ, FINISH, limits=limits, rollout={"train_on_cleanup": train_on_cleanup})
    assert (deleted(tree), tree.nodes[-1].reward) == ([5], 1)
    assert max(len(row.prompt + row.response) for row in episode_rows(tree)) <= size


async def test_a_read_that_leaves_one_token_asks_for_one(task):
    tree, policy = await play(task, INDEX, READ, FINISH, limits=window(await size_after(task, INDEX, READ) + 1))
    assert (policy.requests[-1].max_tokens, tree.nodes[-1].stop_reason) == (1, "no_call")


async def test_a_prompt_still_past_the_stop_threshold_after_cleanup_ends_the_episode(task):
    ramble = call("plan", strategy="Read on. " * 400)
    tree, _ = await play(task, INDEX, READ, ramble, limits=tight_limits(600))
    assert (deleted(tree), tree.nodes[-1].stop_reason, tree.nodes[-1].reward) == ([5], "token_limit", -0.5)


async def test_a_question_that_does_not_fit_names_its_row(task):
    with pytest.raises(ValueError, match=r"tasks\.jsonl, row 1 does not fit"):
        await play(task, FINISH, limits=window(opening_tokens()))
