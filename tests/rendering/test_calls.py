import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.messages import Message, ToolCall
from contextpilot.rendering.calls import parse_turn
from tests.support.scripted import call

FINISH = call("finish", answer="B")
FINISHED = (ToolCall("finish", {"answer": "B"}),)


def block(body):
    return f"<tool_call>\n{body}\n</tool_call>"


def test_reasoning_text_and_calls_are_told_apart():
    parsed = parse_turn(f"<think>\nHm.\n</think>\n\nDone.\n{call('buildIndex')}\n{FINISH}")
    assert parsed.message == Message("assistant", "Done.", "Hm.", (ToolCall("buildIndex", {}), *FINISHED))
    assert parsed.malformed_calls == 0


def test_a_call_drafted_in_a_think_block_is_only_reasoning():
    draft = call("deleteContext", msg_id=3)
    message = parse_turn(f"<think>{draft}</think>{FINISH}").message
    assert (message.reasoning, message.calls) == (draft, FINISHED)


def test_a_think_block_that_never_closes_holds_no_call():
    parsed = parse_turn(f"<think>{FINISH}")
    assert (parsed.message.calls, parsed.malformed_calls) == ((), 0)


@pytest.mark.parametrize("text", ["</tool_call>", "<think>", "</think>", FINISH])
def test_a_tag_inside_an_argument_is_text(text):
    parsed = parse_turn(call("plan", strategy=text))
    assert parsed.message == Message("assistant", calls=(ToolCall("plan", {"strategy": text}),))


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ('{"name": "f", "arguments": "{\\"chunk_id\\": 3}"}', {"chunk_id": 3}),
        ('{"name": "f"}', {}),
        ('{"name": "f", "arguments": null}', {}),
        ('{"arguments": {"text": "two\nlines"}, "name": "f"}', {"text": "two\nlines"}),
    ],
)
def test_harmless_variations_of_a_call_work(body, arguments):
    assert parse_turn(block(body)).message.calls == (ToolCall("f", arguments),)


MALFORMED = {
    "no name": '{"arguments": {}}',
    "blank name": '{"name": " ", "arguments": {}}',
    "number as name": '{"name": 3, "arguments": {}}',
    "cut-off JSON": '{"name": "finish", "arguments": {"answer": ',
    "list arguments": '{"name": "finish", "arguments": ["B"]}',
    "text arguments": '{"name": "finish", "arguments": "B"}',
    "no object": '["finish"]',
    "empty": "",
    "NaN": '{"name": "f", "arguments": {"x": NaN}}',
    "overflow": '{"name": "f", "arguments": {"x": 1e999}}',
    "half a surrogate pair": '{"name": "f", "arguments": {"x": "\\ud83d"}}',
    "deep": '{"name": "f", "arguments": {"x": ' + "[" * 100 + "]" * 100 + "}}",
    "deeper than the stack": "[" * 100_000,
    "text after the JSON": '{"name": "f"} please',
}


@pytest.mark.parametrize("body", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_call_is_counted_and_the_next_one_still_read(body):
    parsed = parse_turn(block(body) + FINISH)
    assert (parsed.malformed_calls, parsed.message.calls) == (1, FINISHED)
    assert parsed.message.content == block(body)


def test_a_call_cut_off_anywhere_is_malformed():
    for length in range(len("<tool_call>"), len(FINISH)):
        parsed = parse_turn(FINISH[:length])
        assert (parsed.malformed_calls, parsed.message.calls) == (1, ())


PIECES = [
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    '{"name": "f"',
    ', "arguments": ',
    "{",
    "}",
    '"',
    FINISH,
]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12).map("".join))
def test_any_text_parses_into_no_more_calls_than_it_opens(text):
    parsed = parse_turn(text)
    assert len(parsed.message.calls) + parsed.malformed_calls <= text.count("<tool_call>")
