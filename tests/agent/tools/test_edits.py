import json
from dataclasses import replace

import pytest

from contextpilot.agent import Effect
from contextpilot.messages import Message, ToolCall

EDITS = {
    "deleteContext": {},
    "truncateContext": {"start_sentence": "Ada", "stop_sentence": "lighthouse."},
    "summarizeContext": {"summary": "Ada did."},
    "compressContext": {},
}
STUBS = {
    "deleteContext": "[deleted]",
    "truncateContext": "[excerpt] Ada kept the lighthouse.",
    "summarizeContext": "[summary] Ada did.",
    "compressContext": "[compressed] ",
}
QUOTED = 'She said "mind the stairs".\nThe key lay in C:\\new.'


@pytest.fixture
async def read(run):
    """Message 5 holds chunk 0."""
    await run.ok("readChunk", chunk_id=0)
    return run


class Recorder:
    async def compress(self, text, percent):
        self.given = text, percent
        return "short"


@pytest.mark.parametrize("name", EDITS)
async def test_an_edit_changes_one_shown_message_and_no_history(read, name):
    before, history = read.agent.messages(read.context), read.context.history
    await read.ok(name, msg_id=5, **EDITS[name])
    assert read.step.effect is Effect.EDIT
    assert read.context.history[:6] == history
    assert read.agent.messages(read.context)[:5] == before[:5]
    shown = json.loads(read.shown(5).content)
    assert shown.pop("message").startswith(STUBS[name])
    assert shown == {"msg_id": 5, "msg_id(invoking_assistant)": 4}
    assert len(read.shown(5).content) < len(before[5].content)


@pytest.mark.parametrize("name", EDITS)
@pytest.mark.parametrize(
    ("msg_id", "cause"), [(0, "cannot be edited"), (1, "cannot be edited"), (6, "this very call"), (7, "no message 7")]
)
async def test_only_earlier_turns_and_results_can_be_edited(read, name, msg_id, cause):
    error = await read.error(name, msg_id=msg_id, **EDITS[name])
    assert cause in error and "from 2 to 5" in error
    assert not read.context.edits


async def test_the_first_turn_has_nothing_to_edit(fresh):
    assert "nothing to edit" in await fresh.error("deleteContext", msg_id=2)


async def test_an_edited_turn_keeps_only_its_tool_names(fresh):
    calls = ToolCall("note", {"key": "k", "summary": "s", "content": "One.\nTwo. Three."}), ToolCall("plan", {"a": 1})
    await fresh.act(Message("assistant", "I store it.", "Let me think.", calls))
    stubbed = tuple(ToolCall(call.name, {"message": "[removed]"}) for call in calls)
    await fresh.ok("truncateContext", msg_id=2, start_sentence="One.", stop_sentence="Two.")
    assert fresh.shown(2) == Message("assistant", "[excerpt] One.\nTwo.", calls=stubbed)
    await fresh.ok("deleteContext", msg_id=2)
    assert fresh.shown(2) == Message("assistant", "[deleted]", calls=stubbed)
    assert "k" in fresh.context.notes
    await fresh.ok("deleteContext", msg_id=4)
    assert json.loads(fresh.shown(4).content)["msg_id(invoking_assistant)"] == 2


async def test_the_latest_edit_wins(read):
    await read.ok("deleteContext", msg_id=5)
    await read.ok("deleteContext", msg_id=5)
    await read.ok("summarizeContext", msg_id=5, summary='One. "Two" {text}. Three.')
    assert read.shown_text(5) == '[summary] One. "Two" {text}. Three.'
    await read.ok("truncateContext", msg_id=5, start_sentence="One.", stop_sentence="{text}.")
    assert read.shown_text(5) == '[excerpt] One. "Two" {text}.'
    await read.ok("truncateContext", msg_id=5, **EDITS["truncateContext"])
    assert read.shown_text(5) == "[excerpt] Ada kept the lighthouse."


@pytest.mark.parametrize(
    ("start", "stop", "span"),
    [
        ('She said "mind the stairs".', "in C:\\new.", QUOTED),
        ('She said \\"mind the stairs\\".\\nThe', "in C:\\\\new.", QUOTED),
        ('She said \\"mind the stairs\\".\\nThe', "in C:\\new.", QUOTED),
        ('She  said "mind the stairs". The key', "C:\\new.", QUOTED),
        ("Ada kept the lighthouse.", "Ada kept the lighthouse.", "Ada kept the lighthouse."),
        ("Ada kept the", "the lighthouse.", "Ada kept the lighthouse."),
        ("kept", "the", "kept the"),
        ("Café", "灯塔", "Café 灯塔"),
        ('"chunk_id": 0', "Chapter 1", '"chunk_id": 0, "content": "Chapter 1'),
    ],
)
async def test_truncation_matches_the_text_as_read(read, start, stop, span):
    await read.ok("truncateContext", msg_id=5, start_sentence=start, stop_sentence=stop)
    assert read.shown_text(5) == f"[excerpt] {span}"


async def test_truncation_sees_through_highlight_marks(run):
    await run.ok("searchEngine", keyword="zebra")
    await run.ok("truncateContext", msg_id=5, start_sentence="found a zebra on", stop_sentence="beach")
    assert run.shown_text(5) == "[excerpt] found a <em>zebra</em> on the beach"


@pytest.mark.parametrize(
    ("start", "stop", "cause"),
    [
        ("No such words", "Ada", "start_sentence is not"),
        ("lighthouse", "Ada", "stop_sentence"),
        ("<em>", "Ada", "start"),
    ],
)
async def test_truncation_names_the_sentence_that_it_missed(read, start, stop, cause):
    error = await read.error("truncateContext", msg_id=5, start_sentence=start, stop_sentence=stop)
    assert error.startswith(cause)


@pytest.mark.parametrize(("rate", "percent"), [(None, 10), (25, 25), ("12.5%", 12.5)])
async def test_compression_gets_prose_and_then_what_is_left(read, rate, percent):
    recorder = Recorder()
    read.workspace = replace(read.workspace, compressor=recorder)
    await read.ok("compressContext", msg_id=5, compression_rate=rate)
    text, given = recorder.given
    assert QUOTED in text and "chunk_id" not in text and given == percent
    assert read.shown_text(5) == "[compressed] short"
    await read.ok("compressContext", msg_id=5)
    assert recorder.given == ("short", 10)
