"""A scripted policy for generated tasks. It decides from the prompt alone, as a student will have to."""

import json
import random
from collections.abc import Collection, Sequence
from typing import Any

from contextpilot.errors import UserError
from contextpilot.grading.rubric import last_option
from contextpilot.messages import Message, ToolCall
from contextpilot.policy.policy import Completion, Request
from contextpilot.rendering.renderer import Renderer
from contextpilot.tasks.synth.language import Fact, SynthQuestion, list_answer, read_facts, read_question
from contextpilot.tasks.task import Task

_NEEDED_TOOLS = ("buildIndex", "searchEngine", "readChunk", "finish")
_STORES = ("note", "memorize")
_EDITS = ("deleteContext", "summarizeContext", "truncateContext", "compressContext")


def check_teachable(tasks: Sequence[Task], tool_names: Collection[str]) -> None:
    missing = [name for name in _NEEDED_TOOLS if name not in tool_names]
    if missing:
        raise UserError(f"The scripted teacher needs {', '.join(missing)} among contextpilot.agent.tools.")
    if not any(map(is_teachable, tasks)):
        raise UserError(
            f"{tasks[0].origin}: the scripted teacher needs `evidence` for a question with options, and none has it."
        )


def is_generated(task: Task) -> bool:
    return not task.evidence and read_question(task.question) is not None


def is_teachable(task: Task) -> bool:
    """Whether a label can say which chunk to answer from. An option's letter stands in no document."""
    return bool(task.answer) and (bool(task.evidence) or not last_option(task))


class Teacher:
    def __init__(self, renderer: Renderer, tool_names: Collection[str], *, any_hit: bool = False) -> None:
        self._renderer = renderer
        self._tools = tool_names
        self._any_hit = any_hit

    async def complete(self, request: Request) -> Completion:
        turn = Message("assistant", calls=(next_call(request.messages, self._tools, any_hit=self._any_hit),))
        token_ids = self._renderer.encode_turn(turn)[: request.max_tokens]
        return Completion(token_ids, [0.0] * len(token_ids), entropy=0.0)


class _View:
    """What the prompt shows, edits applied."""

    def __init__(self, messages: Sequence[Message]) -> None:
        question = read_question(messages[1].content)
        if question is None:
            raise ValueError(f"Not a generated question: {messages[1].content!r}")
        self.question: SynthQuestion = question
        self.calls = [message.calls[0] for message in messages if message.calls]
        # The stored keys follow the question or the latest result, whose JSON has no line break.
        results = [json.loads(message.content.partition("\n")[0]) for message in messages if message.role == "tool"]
        self.hits = {
            call.arguments["keyword"]: sorted(hit["chunk_id"] for hit in result["retrieved_chunks"])
            for call, result in zip(self.calls, results, strict=True)
            if "retrieved_chunks" in result
        }
        self.open_reads: list[dict[str, Any]] = [result for result in results if "retrieved_chunk" in result]
        after_result = messages[-1].content.partition("\n")[2] if results else ""
        self.stored = read_facts(messages[1].content + after_result)
        self.read = [fact for read in self.open_reads for fact in _facts_in(read)]

    def called(self, *names: str) -> bool:
        return any(call.name in names for call in self.calls)

    def follow(self) -> tuple[list[Fact], str, bool]:
        """Follows the question's chain. Returns its known facts, the last link's keyword, and whether all are known."""
        known = dict.fromkeys(self.stored + self.read)
        chain, subject = list[Fact](), self.question.subject
        for relation in self.question.relations:
            # A name that a link led to also stands in that link's chunk, which the phrase leaves out.
            keyword = f"{subject} {relation}" if chain else subject
            facts = [fact for fact in known if (fact.subject, fact.relation) == (subject, relation)]
            if not facts:
                return chain, keyword, False
            chain += facts if self.question.gathers else [max(facts, key=lambda fact: fact.corrects)]
            subject = chain[-1].value
        return chain, keyword, True

    def unread(self, keyword: str) -> list[int]:
        seen = {call.arguments["chunk_id"] for call in self.calls if call.name == "readChunk"}
        return [chunk_id for chunk_id in self.hits.get(keyword, []) if chunk_id not in seen]


def _facts_in(read: dict[str, Any]) -> list[Fact]:
    return read_facts(read["retrieved_chunk"][0]["content"])


def next_call(messages: Sequence[Message], tools: Collection[str], *, any_hit: bool = False) -> ToolCall:
    """Chooses the teacher's next call: set up, then search, read and store each fact, then answer."""
    view = _View(messages)
    strategy = "Search for each fact, read its chunk, store the fact, and clear the chunk from the context."
    for name, arguments in (("analyzeText", {}), ("plan", {"strategy": strategy}), ("buildIndex", {})):
        if name in tools and not view.called(name):
            return ToolCall(name, arguments)

    chain, keyword, complete = view.follow()
    unread = view.unread(keyword)
    if view.question.gathers:
        complete = complete and keyword in view.hits and not unread
    if complete:
        return _conclude(view, chain, tools)
    call = _put_away(view, chain, tools)
    if call:
        return call
    if "checkBudget" in tools and view.called(*_EDITS) and not view.called("checkBudget"):
        return ToolCall("checkBudget", {})
    if keyword not in view.hits:
        return ToolCall("searchEngine", {"keyword": keyword})
    if unread:
        return ToolCall("readChunk", {"chunk_id": _next_hit(view.question, unread, any_hit)})
    return ToolCall("finish", {"answer": "unknown"})


def _next_hit(question: SynthQuestion, unread: Sequence[int], any_hit: bool) -> int:
    if question.gathers:
        return unread[0]
    if any_hit:
        return random.Random(f"{question} {unread}").choice(unread)
    return unread[-1]  # A later statement corrects an earlier one.


def _conclude(view: _View, chain: Sequence[Fact], tools: Collection[str]) -> ToolCall:
    for store, recall in (("note", "readNote"), ("memorize", "loadMemory")):
        written = [call for call in view.calls if call.name == store]
        if written and recall in tools and not view.called(recall):
            return ToolCall(recall, {"key": written[0].arguments["key"]})
    values = [fact.value for fact in chain]
    return ToolCall("finish", {"answer": list_answer(values) if view.question.gathers else values[-1]})


def _put_away(view: _View, chain: Sequence[Fact], tools: Collection[str]) -> ToolCall | None:
    """Stores what the latest chunk adds, then edits the chunk away. Tasks differ in which tools they show."""
    stores = [name for name in _STORES if name in tools]
    edits = [name for name in _EDITS if name in tools]
    if not stores or not view.open_reads:
        return None
    read = view.open_reads[-1]
    facts = [fact for fact in chain if fact in _facts_in(read)]
    for fact in facts:
        if fact not in view.stored:
            entry = {"key": fact.value, "summary": str(fact), "content": f"From chunk {read['chunk_id']}."}
            if random.Random(str(view.question)).choice(stores) == "note":
                return ToolCall("note", entry)
            return ToolCall("memorize", entry | {"entities": f"{fact.subject}, {fact.value}"})
    if not edits:
        return None
    name = random.Random(f"{view.question} {read['chunk_id']}").choice(edits) if facts else edits[0]
    kept = str(facts[0]) if facts else "Nothing of use."
    arguments = {
        "summarizeContext": {"summary": kept},
        "truncateContext": {"start_sentence": kept, "stop_sentence": kept},
    }
    return ToolCall(name, {"msg_id": read["msg_id"], **arguments.get(name, {})})
