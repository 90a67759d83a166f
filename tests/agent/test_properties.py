import asyncio
import copy
import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from contextpilot.agent import Effect
from contextpilot.agent.message_text import find_span
from contextpilot.messages import Message, ToolCall
from tests.agent.driver import DEFAULT_AGENT, Driver

quick = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)

words = st.sampled_from(["a", "b", "Ada", "the", '"', "</external_note>", "name", "time", "tags", "3 May 2021"])
text = words | st.text(max_size=12)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | text
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner), max_leaves=5)
junk = values | values.map(json.dumps)


def fitting(schema):
    """Values that follow a schema, and often name something that exists."""
    if "enum" in schema:
        return st.sampled_from(schema["enum"])
    if schema["type"] == "object":
        fields = {name: fitting(field) for name, field in schema["properties"].items()}
        required = {name: fields.pop(name) for name in schema.get("required", ())}
        return st.fixed_dictionaries(required, optional=fields)
    if schema["type"] == "array":
        return st.lists(fitting(schema["items"]), max_size=4)
    return {"string": words, "boolean": st.booleans()}.get(schema["type"], st.integers(0, 12))


@st.composite
def calls(draw):
    function = draw(st.sampled_from(DEFAULT_AGENT.tool_schemas))["function"]
    arguments = draw(fitting(function["parameters"]))
    if draw(st.booleans()):
        arguments[draw(st.sampled_from([*function["parameters"]["properties"], "other"]))] = draw(junk)
    return ToolCall(function["name"], arguments)


turns = st.lists(calls() | st.builds(ToolCall, text, st.dictionaries(text, junk, max_size=1)), min_size=1, max_size=2)
edits = st.one_of(
    st.tuples(st.just("deleteContext"), st.just({})),
    st.tuples(st.just("summarizeContext"), st.fixed_dictionaries({"summary": text.filter(str.strip)})),
    st.tuples(st.just("compressContext"), st.fixed_dictionaries({"compression_rate": st.integers(1, 100)})),
    st.tuples(st.just("truncateContext"), st.just({"start_sentence": "{", "stop_sentence": "}"})),
)


async def under_way():
    """An episode with messages 2 to 11."""
    run = Driver()
    await run.ok("buildIndex")
    await run.ok("readChunk", chunk_id=0)
    await run.ok("searchEngine", keyword="Ada")
    await run.ok("note", key="a", summary="s", content="c")
    await run.ok("memorize", key="a", summary="s", content="c", entities="Ada")
    return run


def check_shown(run):
    shown = run.agent.messages(run.context)
    assert shown[1].content.count("</external_note>") == 1
    for msg_id, (message, original) in enumerate(zip(shown, run.context.history, strict=True)):
        assert message.role == original.role
        assert [call.name for call in message.calls] == [call.name for call in original.calls]
        if message.role == "tool":
            result, first = json.loads(message.content.encode()), json.loads(original.content)
            assert result["msg_id"] == msg_id
            assert result["msg_id(invoking_assistant)"] == first["msg_id(invoking_assistant)"]


@quick
@given(st.lists(turns, min_size=4, max_size=10))
def test_no_call_raises_or_changes_an_earlier_context(script):
    async def play():
        run, earlier = await under_way(), []
        for turn in script:
            earlier.append((run.context, copy.deepcopy(run.context)))
            result = await run.act(Message("assistant", calls=tuple(turn)))
            assert len(run.step.results) == len(turn)
            assert run.step.error == ("error" in result)
            assert not run.step.error or (run.step.effect is Effect.NONE and len(result["error"]) < 600)
        check_shown(run)
        assert all(context == snapshot for context, snapshot in earlier)

    asyncio.run(play())


@quick
@given(st.lists(st.tuples(st.integers(2, 11), edits), min_size=1, max_size=6))
def test_edited_results_stay_json_objects_with_their_ids(script):
    async def play():
        run = await under_way()
        for msg_id, (name, arguments) in script:
            await run.ok(name, msg_id=msg_id, **arguments)
            check_shown(run)

    asyncio.run(play())


@quick
@given(junk, junk)
def test_any_entities_and_episodes_can_be_stored_and_compared(entities, episodes):
    async def play():
        run = await under_way()
        await run.ok("memorize", key="b", summary="s", content="c", entities=entities, episodes=episodes)
        await run.ok("loadMemory", key="b")
        check_shown(run)

    asyncio.run(play())


@quick
@given(text, text.filter(bool), text, text.filter(bool), text)
def test_a_span_starts_and_ends_as_quoted(before, start, middle, stop, after):
    whole = before + start + middle + stop + after
    span = find_span(whole, start, stop)
    assert span in whole and span.startswith(start) and span.endswith(stop)
