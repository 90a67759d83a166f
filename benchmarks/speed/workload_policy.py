"""A seeded stand-in for a trained agent. It works in the method's cycle, as loosely as an ungated model does.

It opens with analyzeText, plan and buildIndex. Then it searches, plans, reads, stores what it found, edits the
results and the writing turn away, reads a note back, and goes round again or finishes. The tables below are the
chances of each step. They are our estimate from the method's gating order, not counts from a trained model.
"""

import json
import random
import re
from collections.abc import Mapping, Sequence
from typing import Any

from contextpilot.messages import Message, ToolCall
from contextpilot.policy.policy import Completion, Request
from contextpilot.rendering.renderer import Renderer

_OPENING = ("analyzeText", "plan", "buildIndex", "searchEngine")
_READS = {"readChunk": 85, "readMultiChunks": 15}
_WRITES = {"note": 45, "memorize": 40, "updateNote": 8, "updateMemory": 7}
_EDITS = {"deleteContext": 70, "summarizeContext": 12, "truncateContext": 10, "compressContext": 8}
_AFTER_SEARCH = {"searchEngine": 20, "plan": 50, "read": 30}
_AFTER_READ = {"write": 70, "read": 15, "edit": 15}
_AFTER_EDITS = {"recall": 40, "checkBudget": 5, "choose": 55}
_NEXT_CYCLE = {"searchEngine": 70, "read": 30}
_KEEPS_EDITING = 0.95
_EDITS_WRITING_TURN = 0.5
# Tokens at scale 1. Reasoning is log-normal around its median.
_REASONING, _LONGEST_REASONING, _PLAN, _CONTENT, _SUMMARY, _KEPT = 120, 1000, 60, 150, 20, 80
_ANSWERS = "AB"
_read_json = json.JSONDecoder().raw_decode


class WorkloadPolicy:
    """Decides from the request alone. After `reads` reads it is sure to finish, and before that ever more likely to."""

    def __init__(self, renderer: Renderer, scale: float, reads: int = 5) -> None:
        self._renderer, self._scale, self._reads = renderer, scale, reads
        self._words = sorted(
            token[1:] for token in renderer.codec.plain.get_vocab() if re.fullmatch("Ġ[a-z]{4,}", token)
        )

    async def complete(self, request: Request) -> Completion:
        chance = random.Random(request.seed)
        thought = min(_REASONING * chance.lognormvariate(0, 0.7), _LONGEST_REASONING)
        turn = Message(
            "assistant", reasoning=self._text(chance, thought, 2), calls=(self._call(request.messages, chance),)
        )
        token_ids = self._renderer.encode_turn(turn)[: request.max_tokens]
        return Completion(token_ids, [-chance.expovariate(2) for _ in token_ids], entropy=chance.betavariate(2, 4))

    def _text(self, chance: random.Random, tokens: float, least: int = 1) -> str:
        return " ".join(chance.choices(self._words, k=max(least, round(tokens * self._scale))))

    def _call(self, messages: Sequence[Message], chance: random.Random) -> ToolCall:
        called = [message.calls[0].name for message in messages if message.calls]
        to_edit = _to_edit(messages)
        name = self._step(called, bool(to_edit), chance)
        key = self._text(chance, 3)
        if name in ("write", "recall"):
            stored = {tool: _keys(messages, tool) for tool in ("note", "memorize")}
            name = _pick(chance, _WRITES if name == "write" else {"readNote": 1, "loadMemory": 1})
            if name not in stored:
                writer = "note" if name.endswith("Note") else "memorize"
                if stored[writer]:
                    key = chance.choice(stored[writer])
                else:
                    name = writer if name in _WRITES else "searchEngine"
        elif name in ("read", "edit"):
            name = _pick(chance, _READS if name == "read" else _EDITS)
        if name in _EDITS:
            # An agent that wants room goes for the large messages first.
            sizes = [len(messages[msg_id].content) + len(messages[msg_id].reasoning) for msg_id in to_edit]
            (msg_id,) = chance.choices(to_edit, sizes)
            return self._edit(name, msg_id, messages[msg_id], chance)
        return ToolCall(name, self._arguments(name, key, messages, chance))

    def _step(self, called: Sequence[str], can_edit: bool, chance: random.Random) -> str:
        if len(called) < len(_OPENING):
            return _OPENING[len(called)]
        last = called[-1]
        if last == "searchEngine":
            return _pick(chance, _AFTER_SEARCH)
        if last == "plan":
            return "read"
        step = "choose"
        if last in _READS:
            step = _pick(chance, _AFTER_READ)
        elif last in _WRITES or last in _EDITS:
            step = "edit" if can_edit and chance.random() < _KEEPS_EDITING else _pick(chance, _AFTER_EDITS)
        if step != "choose":
            return step
        done = sum(name in _READS for name in called) / self._reads
        return "finish" if chance.random() < done**2 else _pick(chance, _NEXT_CYCLE)

    def _arguments(self, name: str, key: str, messages: Sequence[Message], chance: random.Random) -> dict[str, Any]:
        if name == "plan":
            return {"strategy": self._text(chance, _PLAN)}
        if name == "searchEngine":
            words = messages[1].content.partition("?")[0].split()
            return {"keyword": ", ".join(chance.choices(words, k=max(1, round(4 * self._scale**0.5))))}
        if name in _READS:
            chunks = range(_read_json(messages[2 * _OPENING.index("buildIndex") + 3].content)[0]["total_chunks"])
            first, second = chance.sample(chunks, 2)
            return {"chunk_id": first} if name == "readChunk" else {"chunk_ids": [first, second]}
        if name in ("note", "memorize"):
            entry = {"key": key, "summary": self._text(chance, _SUMMARY), "content": self._text(chance, _CONTENT)}
            return entry if name == "note" else entry | {"entities": self._text(chance, 10)}
        if name in _WRITES:
            return {"key": key, "mode": "append", "new_content": self._text(chance, _CONTENT / 2)}
        if name in ("readNote", "loadMemory"):
            return {"key": key}
        return {"answer": chance.choice(_ANSWERS)} if name == "finish" else {}

    def _edit(self, name: str, msg_id: int, message: Message, chance: random.Random) -> ToolCall:
        if name == "summarizeContext":
            return ToolCall(name, {"msg_id": msg_id, "summary": self._text(chance, _KEPT)})
        if name == "truncateContext":
            if not (passage := re.search(r"[a-z]+(?: [a-z]+){3,}", message.reasoning or message.content)):
                return ToolCall("deleteContext", {"msg_id": msg_id})
            words = passage[0].split()
            return ToolCall(name, {"msg_id": msg_id, "start_sentence": words[0], "stop_sentence": words[-1]})
        return ToolCall(name, {"msg_id": msg_id})


def _pick(chance: random.Random, weights: Mapping[str, int]) -> str:
    return chance.choices(list(weights), list(weights.values()))[0]


def _to_edit(messages: Sequence[Message]) -> list[int]:
    """Search and read results that are still whole, and some of the writing turns."""
    return [
        msg_id
        for msg_id, message in enumerate(messages)
        if message.content.startswith('{"retrieved_chunk')
        or (
            message.reasoning
            and message.calls[0].name in _WRITES
            and random.Random(message.reasoning).random() < _EDITS_WRITING_TURN
        )
    ]


def _keys(messages: Sequence[Message], writer: str) -> list[str]:
    return [
        _read_json(messages[msg_id + 1].content)[0]["key"]
        for msg_id, message in enumerate(messages)
        if message.calls and message.calls[0].name == writer
    ]
