"""What a question gives back. Unlike the tree's own records, these keep their fields from release to release."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from contextpilot.agent.results import result_of
from contextpilot.messages import Message
from contextpilot.rollout.tree import Turn


@dataclass(frozen=True)
class Step:
    number: int
    """From 1."""
    tool: str | None
    """None where the model made no valid call in three tries, which ends the episode."""
    arguments: dict[str, Any]
    result: dict[str, Any]
    """What the tool returned; `{"error": ...}` for a mistake of the model's."""
    text: str
    """What the model wrote beside its call."""
    reasoning: str
    forced: bool
    """A cleanup that the system inserted."""
    context_tokens: int
    """The size of the prompt before this step."""


@dataclass(frozen=True)
class Passage:
    """Text that the agent read. Lines count from 1, and in a page or a PDF they are those of its extracted text."""

    file: str
    first_line: int
    last_line: int
    chunk_id: int
    text: str


@dataclass(frozen=True)
class Result:
    answer: str | None
    """None unless `stop_reason` is `finished`."""
    stop_reason: str
    """`finished`, `no_call`, `turn_limit` or `token_limit`."""
    steps: tuple[Step, ...]
    likely_cause: str | None = None
    """What in the set-up may be wrong, if the episode ended with no valid call, or at a limit before any read."""
    passages: tuple[Passage, ...] = field(default=(), compare=False)
    """All that the agent read, in the order of first reading. Results that differ only in file names are equal."""


def chunks_read(steps: Sequence[Step]) -> list[int]:
    ids = []
    for step in steps:
        if step.tool in ("readChunk", "readMultiChunks"):
            chunks = step.result.get("retrieved_chunk") or step.result.get("retrieved_chunks") or []
            ids += [chunk["chunk_id"] for chunk in chunks]
    return list(dict.fromkeys(ids))


def step_of(turn: Turn, number: int) -> Step:
    call = turn.message.calls[0] if turn.message.calls else None
    return Step(
        number=number,
        tool=call.name if call else None,
        # A copy, since the episode's history holds the same objects.
        arguments=copy.deepcopy(call.arguments) if call else {},
        result=result_of(Message("tool", turn.results[0])) if turn.results else {},
        text=turn.message.content,
        reasoning=turn.message.reasoning,
        forced=turn.inserted,
        context_tokens=turn.tokens_before,
    )
