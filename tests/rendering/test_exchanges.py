"""A render from cached parts, held against that of transformers."""

import random

import pytest

from contextpilot.messages import Message, ToolCall
from contextpilot.rendering.exchanges import split_exchanges
from contextpilot.rendering.renderer import Renderer
from contextpilot.rendering.template import as_dict
from tests.support.tokenizers import STYLES, agent_with, renderer_for, template_text, tokenizer_with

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
    "no control token at a seam": OURS.replace("<|im_start|>", "Role: "),
}
WORDS = ["lan", " tern", "\n", " ", "é", "灯", "error", "/no_think", '"', "1"]


def conversations(seed, turns):
    """An episode's prompts: each has one more turn, and some have an earlier message or the question changed."""
    chance = random.Random(seed)

    def text():
        return "".join(chance.choices(WORDS, k=chance.randrange(4)))

    messages = [Message("system", text()), Message("user", text())]
    for _ in range(turns):
        yield messages
        arguments = [{"a": 1}, {"a": 1.0}, {"a": True}, {"a": 1, "b": text()}, {"b": "", "a": 1}]
        calls = tuple(ToolCall("plan", chance.choice(arguments)) for _ in range(chance.choice([1, 1, 2])))
        messages += [Message("assistant", text(), text(), calls), *(Message("tool", text()) for _ in calls)]
        place = chance.randrange(1, len(messages))
        messages[place] = Message(messages[place].role, text(), calls=messages[place].calls)


def assert_renders_as_transformers(renderer, arguments, seeds, turns):
    for seed in seeds:
        tools = [None, renderer.tool_schemas[:2], renderer.tool_schemas[1:3], ()][seed % 4]
        shown = renderer.tool_schemas if tools is None else tools or None
        for messages in conversations(seed, turns):
            assert renderer.render(messages, tools) == renderer.tokenizer.apply_chat_template(
                list(map(as_dict, messages)), tools=shown, add_generation_prompt=True, return_dict=False, **arguments
            )


@pytest.mark.parametrize("style", STYLES)
def test_the_real_templates_render_by_parts_and_give_the_same_ids(style):
    assert renderer_for(style).renders_apart
    assert_renders_as_transformers(renderer_for(style), STYLES[style][1], range(8), turns=8)


@pytest.mark.parametrize("name", DEPENDENT)
def test_a_template_in_which_a_message_depends_on_others_is_rendered_whole(name, monkeypatch):
    monkeypatch.setattr("contextpilot.rendering.renderer.Codec", lambda _: renderer_for().codec)
    tokenizer = tokenizer_with("ours")
    tokenizer.chat_template = DEPENDENT[name]
    renderer = Renderer(tokenizer, agent_with().tool_schemas)
    assert not renderer.renders_apart
    assert_renders_as_transformers(renderer, {}, range(2), turns=12)


def test_only_what_changed_goes_through_the_template(monkeypatch):
    renderer, rendered = renderer_for(), []
    *_, messages = conversations(99, 20)
    renderer.render(messages)
    apply = renderer.tokenizer.apply_chat_template
    monkeypatch.setattr(
        renderer.tokenizer, "apply_chat_template", lambda given, **rest: rendered.append(given) or apply(given, **rest)
    )
    renderer.render([*messages[:3], Message("tool", "An edit."), *messages[4:]])
    (given,) = rendered
    assert len(given) <= 5 and given[3]["content"] == "An edit."


@pytest.mark.parametrize("roles", ["u", "us", "sut", "sua", "suaat", "suatu", "suatsat"])
def test_a_conversation_of_another_form_is_not_split(roles):
    names = {role[0]: role for role in ("system", "user", "assistant", "tool")}
    assert split_exchanges([Message(names[role]) for role in roles]) is None
