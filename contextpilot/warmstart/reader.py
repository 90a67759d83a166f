"""The teacher for real questions. A student can imitate each step, since each follows from what is on the screen."""

import json
import re
from collections.abc import Collection, Generator
from typing import Any

from contextpilot.messages import Message, ToolCall
from contextpilot.policy.policy import Completion, Request
from contextpilot.rendering.renderer import Renderer
from contextpilot.tasks.evidence import find_answer, join_answers, parts_of
from contextpilot.tasks.task import Task
from contextpilot.warmstart.keywords import content_words, searches
from contextpilot.warmstart.labels import Finding, Labels

Result = dict[str, Any]
Steps = Generator[ToolCall, Result, Any]
"""Yields calls, and is sent each one's result."""

GIVING_UP = Message("assistant", "Not found.")
_STRATEGY = "Search for the question's words, read the hits in order, note what helps, and clear the rest."
_READS_A_SEARCH = 3
_NOTE_CHARS = 200


class ReadingTeacher:
    """Plays one episode of one task. If it finds no answer it gives up, with a turn that has no call."""

    def __init__(self, task: Task, renderer: Renderer, tool_names: Collection[str]) -> None:
        self._task = task
        self._renderer = renderer
        self._tools = tool_names
        self._steps = self._solve()
        self._result_id: int | None = None

    async def complete(self, request: Request) -> Completion:
        # The stored keys may follow a result, whose JSON has no line break.
        shown = request.messages[self._result_id].content.partition("\n")[0] if self._result_id else "null"
        self._result_id = len(request.messages) + 1
        try:
            turn = Message("assistant", calls=(self._steps.send(json.loads(shown)),))
        except StopIteration:
            turn = GIVING_UP
        token_ids = self._renderer.encode_turn(turn)[: request.max_tokens]
        return Completion(token_ids, [0.0] * len(token_ids), entropy=0.0)

    def _solve(self) -> Steps:
        for name, arguments in (("analyzeText", {}), ("plan", {"strategy": _STRATEGY}), ("buildIndex", {})):
            if name in self._tools:
                yield ToolCall(name, arguments)
        parts, document, answers = parts_of(self._task), self._task.document.read(), list[str]()
        for number, (question, accepted) in enumerate(parts, start=1):
            evidence = self._task.evidence
            if len(parts) > 1:
                evidence = tuple(passage for passage in evidence if find_answer(accepted, passage))
            found = yield from self._find(question, Labels(question, accepted, evidence, document))
            if found is None:
                return
            answer, read = found
            answers.append(answer)
            if number < len(parts):
                yield from self._put_away(read, f"answer {number}", answer)
        yield ToolCall("finish", {"answer": join_answers(answers)})

    def _find(self, question: str, labels: Labels) -> Steps:
        """Search and read until the answer is on the screen. Returns it with that read's result, or None."""
        notes: list[str] = []
        tried: set[str] = set()
        read_ids: set[int] = set()
        while True:
            keyword = next((each for each in searches(question, notes[-1:]) if each not in tried), None)
            if keyword is None:
                return None
            tried.add(keyword)
            search = yield ToolCall("searchEngine", {"keyword": keyword})
            hits = [hit["chunk_id"] for hit in search.get("retrieved_chunks", [])]
            for chunk_id in [hit for hit in hits if hit not in read_ids][:_READS_A_SEARCH]:
                read_ids.add(chunk_id)
                read = yield ToolCall("readChunk", {"chunk_id": chunk_id})
                # A forced cleanup may have deleted the chunk before it was seen.
                finding = labels.look_at(read["retrieved_chunk"][0]["content"]) if "retrieved_chunk" in read else None
                if finding and finding.answer:
                    return finding.answer, read
                if finding:
                    notes.append(_best_sentence(finding, question))
                    yield from self._put_away(read, f"fact {len(notes)}", notes[-1])
                else:
                    yield from self._clear(read, "Nothing of use.")
            yield from self._clear(search, "No more to read here.")

    def _put_away(self, read: Result, key: str, summary: str) -> Steps:
        """Note what a chunk says, and clear it. With no tool for notes it stays in view."""
        store = next((name for name in ("note", "memorize") if name in self._tools), None)
        if store:
            yield ToolCall(store, {"key": key, "summary": summary, "content": f"From chunk {read['chunk_id']}."})
            yield from self._clear(read, summary)

    def _clear(self, result: Result, summary: str) -> Steps:
        if "deleteContext" in self._tools:
            yield ToolCall("deleteContext", {"msg_id": result["msg_id"]})
        elif "summarizeContext" in self._tools:
            yield ToolCall("summarizeContext", {"msg_id": result["msg_id"], "summary": summary})


def _best_sentence(finding: Finding, question: str) -> str:
    """Choose the sentence of the evidence that has most of the question's words."""
    words = content_words(question)
    sentences = re.split(r"(?<=[.!?。])\s+(?=[^a-z])", " ".join(finding.text.split()))
    return max(sentences, key=lambda sentence: sum(word in sentence for word in words))[:_NOTE_CHARS]
