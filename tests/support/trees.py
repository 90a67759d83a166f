"""Trees written out by hand, with no tokens to speak of, and a segment's row."""

from contextpilot.rollout.rows import build_rows
from contextpilot.rollout.tree import Tree, Turn

EMPTY = Tree(task_id="by-hand")


def turns(shape, reward=0.0):
    """One letter a turn: `S` starts a segment, `s` goes on with one, `x` is a forced cleanup."""
    made = [
        Turn(inserted=True)
        if letter == "x"
        else Turn(output=(1,), starts_segment=letter == "S", tokens_before=100, tokens_after=100)
        for letter in shape
    ]
    return [*made[:-1], made[-1].model_copy(update={"stop_reason": "finished", "reward": reward})]


def tree_of(*rollouts, branches=()):
    """`branches` are pairs of the node that is sampled again and the branch's turns."""
    tree = EMPTY
    for rollout in rollouts:
        tree = tree.with_episode(rollout)
    for node_id, rollout in branches:
        tree = tree.with_episode(rollout, node_id, 0.0)
    return tree


def build_row(tree, first_node, last_node):
    (row,) = build_rows(tree, [(first_node, last_node)])
    return row
