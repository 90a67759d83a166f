"""An episode in brief, for the tracker's table."""

import json
from dataclasses import dataclass

from contextpilot.rollout.tree import Node, Tree

_TEXT_CHARS, _TURN_CHARS, _SHOWN_TURNS = 400, 120, 24


@dataclass(frozen=True)
class Sample:
    """Clipped to a few thousand characters."""

    task_id: str
    question: str
    truth: str
    answer: str | None
    reward: float | None
    stop_reason: str
    transcript: str


def first_sample(tree: Tree) -> Sample:
    path = tree.path(tree.episodes[0].last_node)
    lines, last, half = [_turn_line(node) for node in path], path[-1], _SHOWN_TURNS // 2
    if len(lines) > _SHOWN_TURNS:
        lines[half:-half] = [f"… {len(lines) - _SHOWN_TURNS} more …"]
    return Sample(
        task_id=_clipped(tree.task_id, _TEXT_CHARS),
        question=_clipped(tree.question, _TEXT_CHARS),
        truth=_clipped(tree.truth, _TEXT_CHARS),
        answer=last.answer and _clipped(last.answer, _TEXT_CHARS),
        reward=last.reward,
        stop_reason=str(last.stop_reason),
        transcript="\n".join(lines),
    )


def _turn_line(node: Node) -> str:
    if node.message.calls:
        call = node.message.calls[0]
        text = f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}"
    else:
        text = f"[no call] {node.message.content}"
    return _clipped(" ".join(("[forced] " * node.inserted + "[error] " * node.tool_error + text).split()), _TURN_CHARS)


def _clipped(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[: chars - 1]}…"
