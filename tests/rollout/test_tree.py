import json

import pytest

from contextpilot.errors import UserError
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
