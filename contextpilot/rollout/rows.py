"""Turns segments into training rows: token ids, a loss mask and the sampler's log-probs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from contextpilot.rollout.delta import apply_delta
from contextpilot.rollout.tree import Node, Tree


@dataclass(frozen=True)
class Row:
    prompt: list[int]
    """The prompt of the segment's first turn."""
    response: list[int]
    """Its sampled turns, with the tool results and template tokens between them."""
    mask: list[int]
    """1 on the response tokens that carry loss."""
    logprobs: list[float]
    turns: int


def build_rows(tree: Tree, ends: Sequence[tuple[int, int]] | None = None) -> list[Row]:
    """Builds a row for each of the tree's segments, or for each pair of a first and a last node in `ends`."""
    if ends is None:
        ends = [(segment.first_node, segment.node) for segment in tree.segments]
    last_nodes = {last for _, last in ends}
    token_ids = {node.id: tokens for node, tokens in _walk(tree) if node.id in last_nodes}
    rows = []
    for first, last in ends:
        turns = [node for node in tree.path(last) if node.id >= first]
        rows.append(_row(turns, token_ids[last]))
    return rows


def _walk(tree: Tree) -> Iterator[tuple[Node, list[int]]]:
    """Yields each turn with its prompt and output. Depth first, so that only the tokens before a fork are held."""
    children: dict[int | None, list[Node]] = defaultdict(list)
    for node in tree.nodes:
        children[node.parent].append(node)
    pending = [(node, list[int]()) for node in children[None]]
    while pending:
        node, earlier = pending.pop()
        token_ids = apply_delta(earlier, node.prompt)
        token_ids += node.output
        yield node, token_ids
        if node.prompt:  # A forced cleanup has no tokens, and passes on its parent's.
            earlier = token_ids
        pending += [(child, earlier) for child in children[node.id]]


def _row(turns: Sequence[Node], token_ids: list[int]) -> Row:
    """`token_ids` are the last turn's prompt and output, which hold those of the segment's other turns."""
    prompt_length = turns[0].tokens_before
    prompt, response = token_ids[:prompt_length], token_ids[prompt_length:]
    mask, logprobs = [0] * len(response), [0.0] * len(response)
    for turn in turns:
        start = turn.tokens_before - prompt_length
        stop = start + len(turn.output)
        mask[start:stop] = [1] * len(turn.output)
        if not turn.inserted:
            logprobs[start:stop] = turn.logprobs
    return Row(prompt, response, mask, logprobs, len(turns))
