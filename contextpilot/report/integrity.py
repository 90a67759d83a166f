"""Checks that a stored tree is whole, beyond its types. A broken link would hang or crash the page."""

import os
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.rollout.tree import Tree

_LARGEST_TOKEN_ID = 2**32 - 1


def check_ending(path: Path) -> None:
    """Refuse a JSON file that was cut off, without the cost of reading it all."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 64))
        if not file.read().rstrip().endswith(b"}"):
            raise UserError(f"{path} is cut off, or not JSON.")


def check_links(tree: Tree, path: Path) -> None:
    problem = _broken_node(tree) or _broken_episode(tree)
    if not all(0 <= segment.first_node <= segment.node < len(tree.nodes) for segment in tree.segments):
        problem = "a segment names a node that is not there"
    if problem:
        raise UserError(f"{path} is not a whole tree: {problem}.")


def _broken_node(tree: Tree) -> str | None:
    lengths: dict[int | None, int] = {None: 0}  # Of the tokens that a node's children may copy from.
    for index, node in enumerate(tree.nodes):
        if node.id != index or node.parent not in lengths or not 0 <= node.episode < len(tree.episodes):
            return f"the links of node {index} lead nowhere"
        inside = all(0 <= span.start <= span.stop <= lengths[node.parent] for span in node.prompt)
        size = sum(span.stop - span.start + len(span.new) for span in node.prompt)
        if node.prompt and not (inside and size == node.tokens_before):
            return f"the prompt of node {index} does not add up"
        for token_ids in (node.output, *(span.new for span in node.prompt)):
            if token_ids and not 0 <= min(token_ids) <= max(token_ids) <= _LARGEST_TOKEN_ID:
                return f"a token id of node {index} is out of range"
        lengths[index] = size + len(node.output) if node.prompt else lengths[node.parent]
    return None if tree.nodes else "it has no turn"


def _broken_episode(tree: Tree) -> str | None:
    episode_of = {node.id: node.episode for node in tree.nodes}
    for index, episode in enumerate(tree.episodes):
        forks_from_earlier = episode.resamples is None or episode_of.get(episode.resamples, index) < index
        if episode_of.get(episode.last_node) != index or not forks_from_earlier:
            return f"the links of episode {index} lead nowhere"
    return None
