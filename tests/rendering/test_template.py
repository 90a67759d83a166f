"""Prompts from cached parts, held against transformers' rendering of the whole conversation."""

import hashlib
import random
from dataclasses import replace

import pytest

from contextpilot.messages import Message, ToolCall
from contextpilot.rendering.renderer import Renderer
from contextpilot.rendering.template import INCREMENTAL_TEMPLATES, ChatTemplate, as_dict, split_exchanges
from tests.support.tokenizers import agent_with, renderer_for, template_text, tokenizer_with

OURS = template_text("ours")
REASONS = "if message.reasoning_content"
DEPENDENT = {
    "only the last turn's reasoning": OURS.replace(REASONS, f"{REASONS} and loop.revindex <= 2"),
    "only the last 20 messages' reasoning": OURS.replace(REASONS, f"{REASONS} and loop.revindex <= 20"),
    "only the first turn's reasoning": OURS.replace(REASONS, f"{REASONS} and loop.index0 == 2"),
    "no reasoning after an error": OURS.replace(REASONS, f"{REASONS} and 'error' not in messages[-1].content"),
    "a switch in the system prompt": OURS.replace(REASONS, f"{REASONS} and '/no_think' not in messages[0].content"),
    "reasoning only with tools": OURS.replace(REASONS, f"{REASONS} and tools"),
    "numbered results": OURS.replace("'<tool_response>\\n' +", "'<tool_response>\\n' + (loop.index | string) +"),
    # These pass short trial conversations that are made from a template's constants.
    "a threshold that is no literal": OURS.replace(REASONS, f"{REASONS} and loop.revindex <= 2 * 2 * 2 * 2"),
    "no reasoning after an empty result": OURS.replace(REASONS, f"{REASONS} and messages[-1].content"),
    "reasoning only with few tools": OURS.replace(REASONS, f"{REASONS} and (tools or []) | length < 2"),
}
WORDS = ["lan", " tern", "\n", " ", "é", "灯", "error", "/no_think", '"', "1"]


def conversations(seed, turns):
    """An episode's prompts: each has one more turn, and some have an earlier message or the question changed."""
    chance = random.Random(seed)

    def text():
        return "".join(chance.choices(WORDS, k=chance.choice([0, 1, 2, 3, 3, 60])))

    messages = [Message("system", text()), Message("user", text())]
    for _ in range(turns):
        yield messages
        arguments = [{}, {"a": 1}, {"a": 1.0}, {"a": True}, {"a": 1, "b": text()}, {"b": "", "a": 1}]
        calls = tuple(ToolCall("plan", chance.choice(arguments)) for _ in range(chance.choice([0, 1, 1, 2, 3])))
        results = [Message("tool", text()) for _ in range(max(1, len(calls)))]
        messages += [Message("assistant", text(), text(), calls), *results]
        index = chance.randrange(1, len(messages))
        messages[index] = Message(messages[index].role, text(), calls=messages[index].calls)


def renders_as_transformers(renderer, arguments):
    for seed, tools in enumerate([None, renderer.tool_schemas[:1], renderer.tool_schemas[1:4], ()]):
        shown = renderer.tool_schemas if tools is None else tools or None
        for messages in conversations(seed, turns=12 if seed == 1 else 4):
            whole = renderer.tokenizer.apply_chat_template(
                list(map(as_dict, messages)), tools=shown, add_generation_prompt=True, return_dict=False, **arguments
            )
            if renderer.render(messages, tools) != whole:
                return False
    return True


@pytest.fixture
def renderer_with(monkeypatch):
    codec = renderer_for().codec  # Making one takes longer than a test.
    monkeypatch.setattr("contextpilot.rendering.renderer.Codec", lambda _: codec)

    def make(template, arguments=None):
        tokenizer = tokenizer_with("ours")
        tokenizer.chat_template = template
        return Renderer(tokenizer, agent_with().tool_schemas, arguments)

    return make


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {}) for name in INCREMENTAL_TEMPLATES),
        *((name, {"enable_thinking": False}) for name in ("qwen3", "qwen3_v2")),
        ("ours", {"tool_names_only": True}),
    ],
)
def test_each_declared_template_gives_the_same_ids_by_parts(renderer_with, monkeypatch, name, arguments):
    renderer = renderer_with(template_text(name), arguments)
    assert renderer._template.is_incremental
    assert renders_as_transformers(renderer, arguments)

    monkeypatch.delitem(INCREMENTAL_TEMPLATES, name)
    whole = renderer_with(template_text(name), arguments)
    *_, (_, _, *later) = conversations(0, 8)
    for turn, *results in split_exchanges([Message("system"), Message("user"), *later]):
        # With thinking off, a model writes none.
        written = replace(turn, reasoning="") if "enable_thinking" in arguments or "nothink" in name else turn
        assert renderer.encode_turn(written) == whole.encode_turn(written)
        assert renderer.join([], results) == whole.join([], results)


@pytest.mark.parametrize("name", DEPENDENT)
def test_a_template_in_which_a_message_depends_on_others_is_rendered_whole(renderer_with, monkeypatch, name):
    template = DEPENDENT[name]
    assert renders_as_transformers(renderer_with(template), {})
    # The conversations above would catch it if it were declared.
    monkeypatch.setitem(INCREMENTAL_TEMPLATES, name, hashlib.sha256(template.strip().encode()).hexdigest()[:16])
    assert not renders_as_transformers(renderer_with(template), {})


def test_a_declared_template_is_rendered_whole_if_its_seams_are_no_control_tokens(monkeypatch):
    codec = renderer_for().codec
    monkeypatch.setattr(codec, "control_ids", {"<|im_end|>": 2})
    assert not ChatTemplate(tokenizer_with("qwen3"), codec, (), {}).is_incremental


def test_only_what_changed_goes_through_the_template(monkeypatch):
    renderer, rendered = renderer_for(), []
    *_, messages = conversations(99, 20)
    renderer.render(messages)
    apply = renderer.tokenizer.apply_chat_template
    monkeypatch.setattr(
        renderer.tokenizer, "apply_chat_template", lambda given, **rest: rendered.append(given) or apply(given, **rest)
    )
    renderer.render([*messages[:3], Message("tool", "An edit."), *messages[4:]])
    (exchange,) = (given[2:] for given in rendered if len(given) > 2)
    assert [message["role"] for message in exchange].count("assistant") == 1
    assert exchange[1]["content"] == "An edit."


@pytest.mark.parametrize("roles", ["u", "us", "sut", "sua", "suaat", "suatu", "suatsat"])
def test_a_conversation_of_another_form_is_not_split(roles):
    names = {role[0]: role for role in ("system", "user", "assistant", "tool")}
    assert split_exchanges([Message(names[role]) for role in roles]) is None


def test_without_arguments_our_template_renders_as_released():
    """A run's identity relies on this."""
    as_released = {"chat_template": template_text("ours_as_released")}
    assert renders_as_transformers(renderer_for("ours"), as_released)
