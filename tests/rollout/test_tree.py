import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.errors import UserError
from contextpilot.rollout.delta import Span, apply_delta, find_delta
from contextpilot.rollout.tree import Tree
from tests.support.episodes import make_runner, play
from tests.support.scripted import ScriptedPolicy, call, in_order
from tests.support.tokenizers import renderer_for
from tests.support.trees import tree_of, turns

INDEX, WRONG = call("buildIndex"), call("finish", answer="A")


def saved(tree, folder):
    tree.save(folder / "tree.json")
    return json.loads((folder / "tree.json").read_bytes())


async def test_a_saved_tree_has_the_promised_keys_even_where_they_are_null_or_zero(task, tmp_path):
    policy = ScriptedPolicy(renderer_for(), in_order([INDEX, WRONG], [WRONG]))
    stored = saved(await make_runner(rollout={"initial": 1}).train(task, policy, 1), tmp_path)
    assert (stored["format"], stored["task_id"]) == ("contextpilot.tree/1", "lantern")
    nodes = [(node["id"], node["parent"], node.get("reward")) for node in stored["nodes"]]
    assert nodes == [(0, None, None), (1, 0, 0), (2, None, 0)]
    segments = [(segment["node"], segment["reward"], segment["advantage"]) for segment in stored["segments"]]
    assert segments == [(1, 0, 0), (2, 0, 0)]


def test_an_unscored_episode_is_saved_with_no_reward_and_no_segments(tmp_path):
    stored = saved(tree_of(turns("S", None)), tmp_path)
    assert "reward" not in stored["nodes"][0]
    assert stored["segments"] == []


@pytest.mark.parametrize(
    "turn",
    [
        lambda number: call("plan", strategy="Go on."),
        lambda number: call("readChunk", chunk_id=0),
        lambda number: call("note", key="k", summary=f"Version {number}", content="Kept."),
        lambda number: call("deleteContext", msg_id=number + 2),
    ],
    ids=["plans", "reads", "notes", "edits"],
)
async def test_a_saved_tree_grows_with_its_turns_and_not_with_their_square(task, tmp_path, turn):
    tree, _ = await play(task, INDEX, *map(turn, range(40)), WRONG)
    sizes = [len(json.dumps(node)) for node in saved(tree, tmp_path)["nodes"]]
    assert sum(sizes[31:41]) < 1.15 * sum(sizes[6:16])


def test_a_cut_off_file_or_another_format_is_refused(tmp_path):
    path = tmp_path / "tree.json"
    stored = saved(tree_of(turns("Ss")), tmp_path)
    path.write_text(json.dumps(stored)[:-9])
    with pytest.raises(UserError, match="is not a whole tree"):
        Tree.load(path)
    path.write_text(json.dumps(stored | {"format": "contextpilot.tree/2"}))
    with pytest.raises(UserError, match=r"has the format contextpilot\.tree/2"):
        Tree.load(path)


# Few symbols and repeated pieces, so that blocks match in many places.
PIECES = st.lists(st.lists(st.integers(0, 3), max_size=30), min_size=1, max_size=5)
ORDER = st.lists(st.integers(0, 4), max_size=30)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(PIECES, ORDER, ORDER)
def test_a_delta_gives_the_tokens_back(pieces, first, second):
    earlier, later = ([token for at in order for token in pieces[at % len(pieces)]] for order in (first, second))
    assert apply_delta(earlier, find_delta(earlier, later)) == later


def test_appended_tokens_are_all_that_is_stored():
    assert find_delta(range(1000), range(1003)) == (Span(stop=1000, new=(1000, 1001, 1002)),)


def test_an_edit_in_the_middle_stores_only_what_is_new():
    earlier = list(range(5000))
    delta = find_delta(earlier, [*earlier[:1001], -1, -2, *earlier[3003:], -3])
    assert delta == (Span(stop=1001, new=(-1, -2)), Span(start=3003, stop=5000, new=(-3,)))


def test_an_edit_among_turns_that_look_alike_does_not_cost_a_span_for_each_later_turn():
    for length in range(20, 40):
        turns = [token for number in range(50) for token in (*range(length), 1000 + number)]
        for at in range(200, 216):
            assert len(find_delta(turns, [*turns[:at], -1, *turns[at + 5 :]])) <= 3, (length, at)
