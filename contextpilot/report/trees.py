"""A tree as the page holds it: prompts stay deltas of token ids, which the page decodes on a click."""

import hashlib
import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from contextpilot.agent.context import EditKind
from contextpilot.rollout.tree import Failure, Node, Tree
from contextpilot.settings.loading.secrets import redact

_EDIT = re.compile(rf'\{{"status": "success", "({"|".join(get_args(EditKind))})_msg_id": (\d{{1,9}})\b')
# In the style `released`, these results do not name their message.
_RELEASED_EDITS = {"truncateContext": "truncated", "summarizeContext": "summarized", "compressContext": "compressed"}
_PLAIN_FIELDS = "parent episode inserted tokens_before tool_error malformed_calls stop_reason answer correct"


@dataclass(frozen=True)
class Origin:
    """What is known of the run that made a tree."""

    thresholds: tuple[int, int] | None = None
    """Of the forced cleanup, and of the stop."""
    tokenizer: Path | None = None
    chat: bool = False
    label: str | None = None
    """What a trial is called, such as "trial 2"."""


def for_page(value: Any) -> float | str | None:
    """A number rounded for the page, or None for anything else. JSON has no NaN or Infinity, so these are named."""
    if not (isinstance(value, float) or (type(value) is int and abs(value) < 2**63)):
        return None
    return float(f"{value:.9g}") if math.isfinite(value) else json.dumps(value)


def describe_failure(failure: Failure | None) -> str | None:
    if failure is None:
        return None
    return f"The {failure.service} {'refused the request' if failure.refused else 'failed'}: {redact(failure.problem)}"


def peak_context(tree: Tree) -> int:
    """The largest prompt that a turn was sampled from. As in the metrics, forced cleanups do not count."""
    return max((node.tokens_before for node in tree.nodes if not node.inserted), default=0)


def part_name(tree: Tree, path: Path, label: str | None) -> str:
    """The tree's name in addresses: the same in every page, until its file is written again with other turns."""
    turns = [(node.tokens_before, node.output) for node in tree.nodes]
    identity = json.dumps([path.parts[-2:], label, tree.task_id, turns])
    return f"tree-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"


def tree_texts(tree: Tree) -> dict[str, Any]:
    """The tree without its token ids."""
    return {
        "task": tree.task_id,
        "question": tree.question,
        "truth": tree.truth,
        "step": tree.step,
        "peak": peak_context(tree),
        "nodes": [_node(node) for node in tree.nodes],
        "episodes": [dict(episode) | {"sensitivity": for_page(episode.sensitivity)} for episode in tree.episodes],
        "segments": [
            dict(segment)
            | {"reward": for_page(segment.reward), "advantage": for_page(segment.advantage)}
            | {"turn_advantages": list(map(for_page, segment.turn_advantages))}
            for segment in tree.segments
        ],
    }


def tree_summary(tree: Tree) -> dict[str, Any]:
    """The tree's row in the list. As in the metrics, the means are over the policy's own scored rollouts."""
    ends = [(tree.nodes[episode.last_node], episode.weight) for episode in tree.episodes]
    rewards = [(end.reward, weight) for end, weight in ends if end.reward is not None and weight]
    scored = sum(weight for _, weight in rewards)
    return {
        "task": tree.task_id,
        "solved": round(sum(weight for end, weight in ends if end.correct), 1),
        "scored": round(scored, 1),
        "reward": for_page(sum(reward * weight for reward, weight in rewards) / scored) if scored else None,
        "branches": len(tree.branches()),
        "rows": len(tree.segments),
        "signal": tree.has_signal,
        "peak": peak_context(tree),
    }


def _node(node: Node) -> dict[str, Any]:
    message = node.message
    fields = {name: getattr(node, name) for name in _PLAIN_FIELDS.split()} | {
        "reward": for_page(node.reward),
        "failure": describe_failure(node.failure),
        "refused": node.failure and node.failure.refused,
        "entropy": for_page(node.entropy),
        "logprob": for_page(sum(node.logprobs) / len(node.logprobs)) if node.logprobs else None,
        "sampled": len(node.output),
        "offer": list(node.offer),
        "reasoning": message.reasoning,
        "content": message.content,
        "calls": [[call.name, json.dumps(call.arguments, ensure_ascii=False)] for call in message.calls],
        "results": list(node.results),
        "edit": _edit(node),
    }
    return {name: value for name, value in fields.items() if value is not None and value is not False}


def _edit(node: Node) -> dict[str, Any] | None:
    """The edit that a turn made, if it made one."""
    if not node.results or node.tool_error:
        return None
    if edit := _EDIT.match(node.results[0]):
        return {"kind": edit[1], "message": int(edit[2])}
    for call in node.message.calls[:1]:
        msg_id = str(call.arguments.get("msg_id"))
        if call.name in _RELEASED_EDITS and re.fullmatch(r"\d{1,9}", msg_id):
            return {"kind": _RELEASED_EDITS[call.name], "message": int(msg_id)}
    return None
