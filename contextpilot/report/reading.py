"""Reads stored files, and says what is wrong with one that cannot be shown."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from contextpilot.rollout.tree import FORMAT, Tree

Model = TypeVar("Model", bound=BaseModel)
_NOT_JSON = "it is cut off, or not JSON"
_LARGEST_ID = 2**32 - 1


class Damaged(Exception):
    """The message says why, and quotes nothing of the file."""


@contextmanager
def _opening() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Damaged(f"it cannot be read: {error.strerror}") from error


def read_bytes(path: Path) -> bytes:
    with _opening():
        return path.read_bytes()


def check_ending(path: Path) -> None:
    """Looks at the end alone, which finds a file that was cut off without the cost of reading it."""
    with _opening(), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 64))
        if not file.read().rstrip().endswith(b"}"):
            raise Damaged(_NOT_JSON)


def parse_object(content: bytes) -> dict[str, Any]:
    try:
        value = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise Damaged(_NOT_JSON) from error
    if not isinstance(value, dict):
        raise Damaged("it is not a JSON object")
    return value


def parse(model: type[Model], content: bytes) -> Model:
    try:
        try:
            return model.model_validate_json(content)
        except ValidationError as error:
            if error.errors()[0]["type"] != "json_invalid":
                raise
        # Pydantic's quicker parser refuses the escape of a lone surrogate, which JSON allows.
        return model.model_validate(parse_object(content))
    except ValidationError as error:
        first = error.errors()[0]
        raise Damaged(": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))) from error


def check_tree(tree: Tree) -> Tree:
    """What the page relies on, beyond the types."""
    if tree.format != FORMAT:
        raise Damaged(f"its format is not {FORMAT}")
    nodes, episodes = range(len(tree.nodes)), range(len(tree.episodes))
    if not nodes:
        raise Damaged("it has no turn")
    earlier: dict[int | None, int] = {None: 0}
    for place, node in enumerate(tree.nodes):
        if node.id != place or node.parent not in earlier or node.episode not in episodes:
            raise Damaged(f"the links of node {place} lead nowhere")
        inside = all(0 <= span.start <= span.stop <= earlier[node.parent] for span in node.prompt)
        size = sum(span.stop - span.start + len(span.new) for span in node.prompt)
        if node.prompt and not (inside and size == node.tokens_before):
            raise Damaged(f"the prompt of node {place} does not add up")
        earlier[place] = size + len(node.output) if node.prompt else earlier[node.parent]
    for number, episode in enumerate(tree.episodes):
        ends = episode.last_node in nodes and tree.nodes[episode.last_node].episode == number
        if not ends or not (episode.resamples is None or _is_earlier(tree, episode.resamples, number)):
            raise Damaged(f"the links of episode {number} lead nowhere")
    if not all(segment.node in nodes and 0 <= segment.first_node <= segment.node for segment in tree.segments):
        raise Damaged("a segment names a node that is not there")
    return tree


def token_ids_in(tree: Tree) -> set[int]:
    found: set[int] = set()
    for node in tree.nodes:
        found.update(node.output, *(span.new for span in node.prompt))
    if found and not 0 <= min(found) <= max(found) <= _LARGEST_ID:
        raise Damaged("a token id is out of range")
    return found


def _is_earlier(tree: Tree, node_id: int, episode: int) -> bool:
    return 0 <= node_id < len(tree.nodes) and tree.nodes[node_id].episode < episode
