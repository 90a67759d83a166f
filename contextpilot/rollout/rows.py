"""A segment as the trainer reads it."""

from dataclasses import dataclass

from contextpilot.rollout.tree import Tree


@dataclass(frozen=True)
class Row:
    prompt: list[int]
    response: list[int]
    mask: list[int]
    """1 on the response tokens that carry loss, 0 on results and the template's joins."""
    logprobs: list[float]
    turns: int


def build_row(tree: Tree, first_node: int, last_node: int) -> Row:
    turns = [node for node in tree.path(last_node) if node.id >= first_node]
    token_ids = tree.prompt_ids(last_node) + list(turns[-1].output)
    start = turns[0].tokens_before
    mask = [0] * (len(token_ids) - start)
    logprobs = [0.0] * len(mask)
    for turn in turns:
        sampled = slice(turn.tokens_before - start, turn.tokens_before - start + len(turn.output))
        mask[sampled] = [1] * len(turn.output)
        if not turn.inserted:
            logprobs[sampled] = turn.logprobs
    return Row(token_ids[:start], token_ids[start:], mask, logprobs, len(turns))
