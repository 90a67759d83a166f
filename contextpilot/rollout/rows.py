"""A segment as the trainer reads it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from contextpilot.rollout.delta import apply_delta
from contextpilot.rollout.tree import Node, Tree


@dataclass(frozen=True)
class Row:
    prompt: list[int]
    response: list[int]
    mask: list[int]
    """1 on the response tokens that carry loss, 0 on results and the template's joins."""
    logprobs: list[float]
    turns: int


def build_row(tree: Tree, first_node: int, last_node: int) -> Row:
    """It replays the path from the first turn: for many rows, `build_rows` is quicker."""
    return _row(tree, first_node, last_node, tree.prompt_ids(last_node) + list(tree.nodes[last_node].output))


def build_rows(tree: Tree, ends: Sequence[tuple[int, int]] | None = None) -> list[Row]:
    """A row for each of the tree's segments, or else for each first and last node in `ends`, in one walk."""
    if ends is None:
        ends = [(segment.first_node, segment.node) for segment in tree.segments]
    lasts = {last for _, last in ends}
    token_ids = {node.id: so_far for node, so_far in _walk(tree) if node.id in lasts}
    return [_row(tree, first, last, token_ids[last]) for first, last in ends]


def _walk(tree: Tree) -> Iterator[tuple[Node, list[int]]]:
    """Each turn with its prompt and output. Depth first, so that only the tokens before a fork are held."""
    children: dict[int | None, list[Node]] = defaultdict(list)
    for node in tree.nodes:
        children[node.parent].append(node)
    pending = [(node, list[int]()) for node in children[None]]
    while pending:
        node, earlier = pending.pop()
        token_ids = apply_delta(earlier, node.prompt)
        token_ids += node.output
        yield node, token_ids
        pending += [(child, token_ids if node.prompt else earlier) for child in children[node.id]]


def _row(tree: Tree, first_node: int, last_node: int, token_ids: list[int]) -> Row:
    turns = [tree.nodes[last_node]]
    while (parent := turns[-1].parent) is not None and parent >= first_node:
        turns.append(tree.nodes[parent])
    turns.reverse()
    start = turns[0].tokens_before
    mask = [0] * (len(token_ids) - start)
    logprobs = [0.0] * len(mask)
    for turn in turns:
        sampled = slice(turn.tokens_before - start, turn.tokens_before - start + len(turn.output))
        mask[sampled] = [1] * len(turn.output)
        if not turn.inserted:
            logprobs[sampled] = turn.logprobs
    return Row(token_ids[:start], token_ids[start:], mask, logprobs, len(turns))
