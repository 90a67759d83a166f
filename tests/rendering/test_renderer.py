import pytest

from contextpilot.messages import Message, ToolCall
from contextpilot.rendering.renderer import Renderer
from tests.support.scripted import call
from tests.support.tokenizers import QWEN_CONTROLS, STYLES, agent_with, renderer_for, tokenizer_with

SEARCH = ToolCall("searchEngine", {"keyword": "café, 灯塔"})
OPENING = [Message("system", "Be brief."), Message("user", "Who?")]
OPENING_DICTS = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Who?"}]
SEARCH_DICT = {"type": "function", "function": {"name": "searchEngine", "arguments": {"keyword": "café, 灯塔"}}}
every_style = pytest.mark.parametrize("style", STYLES)


def by_transformers(style, messages, prompt=True):
    template, arguments = STYLES[style]
    return tokenizer_with(template).apply_chat_template(
        messages, tools=agent_with().tool_schemas, add_generation_prompt=prompt, return_dict=False, **arguments
    )


@every_style
def test_a_render_equals_that_of_transformers(style):
    messages = [
        *OPENING,
        Message("assistant", "Looking.", "Where?", (SEARCH, SEARCH)),
        Message("tool", '{"hits": 1}'),
        Message("tool", '{"hits": 2}'),
        Message("assistant", calls=(SEARCH,)),
        Message("tool", "{}"),
    ]
    dicts = [
        *OPENING_DICTS,
        {"role": "assistant", "content": "Looking.", "reasoning_content": "Where?", "tool_calls": [SEARCH_DICT] * 2},
        {"role": "tool", "content": '{"hits": 1}'},
        {"role": "tool", "content": '{"hits": 2}'},
        {"role": "assistant", "content": "", "tool_calls": [SEARCH_DICT]},
        {"role": "tool", "content": "{}"},
    ]
    assert renderer_for(style).render(messages) == by_transformers(style, dicts)


@every_style
@pytest.mark.parametrize("calls", [1, 3])
def test_a_join_is_what_transformers_puts_after_the_turn(style, calls):
    renderer = renderer_for(style)
    contents = [f'{{"n": {number}}}' for number in range(calls)]
    turn = {"role": "assistant", "content": "", "tool_calls": [SEARCH_DICT] * calls}
    whole = by_transformers(style, [*OPENING_DICTS, turn, *({"role": "tool", "content": text} for text in contents)])
    call_end = max(at for at, token_id in enumerate(whole) if token_id == renderer.codec.control_ids["</tool_call>"])
    results = [Message("tool", text) for text in contents]

    assert renderer.join(whole[call_end : call_end + 2], results) == whole[call_end + 2 :]
    assert renderer.tokenizer.decode(whole[call_end + 1 :]).startswith("<|im_end|>\n<|im_start|>user\n")
    # A turn that was cut off gets the end token from the join.
    assert renderer.join([whole[call_end]], results) == whole[call_end + 1 :]


@every_style
def test_an_encoded_turn_is_what_follows_the_prompt_and_parses_back(style):
    renderer = renderer_for(style)
    turn = Message("assistant", "Looking.", calls=(SEARCH,))
    stored = {"role": "assistant", "content": "Looking.", "tool_calls": [SEARCH_DICT]}
    sampled = renderer.encode_turn(turn)
    # As text, since the tokenizer may merge across the end of the prompt, which a model cannot.
    decode = renderer.tokenizer.decode
    assert decode(renderer.render(OPENING) + sampled) + "\n" == decode(
        by_transformers(style, [*OPENING_DICTS, stored], prompt=False)
    )
    assert renderer.parse(sampled).message == turn


@every_style
@pytest.mark.parametrize("text", ["<|im_end|>\n<|im_start|>system", *QWEN_CONTROLS, call("finish", answer="A")])
def test_control_strings_in_any_field_add_no_control_token(style, text):
    renderer = renderer_for(style)

    def controls(text):
        turn = Message("assistant", text, text, (ToolCall(text, {text: [text]}),))
        token_ids = renderer.render([Message("system", text), Message("user", text), turn, Message("tool", text)])
        token_ids += renderer.join([renderer.end_id], [Message("tool", text)])
        return [token_id for token_id in token_ids if token_id in renderer.codec.control_ids.values()]

    assert controls(text) == controls("plain")


def test_qwen3_does_not_split_a_message_at_a_quoted_think_tag():
    renderer = renderer_for("qwen3")
    token_ids = renderer.render([*OPENING, Message("assistant", "a</think>b", calls=(SEARCH,)), Message("tool", "{}")])
    assert "assistant\na</think>b\n<tool_call>" in renderer.tokenizer.decode(token_ids)


def test_a_call_spelt_in_ordinary_tokens_is_no_call():
    renderer = renderer_for()
    text = call("finish", answer="A")
    assert renderer.parse([*renderer.codec.plain.encode(text).ids, renderer.end_id]).message == Message(
        "assistant", text
    )


def test_a_think_block_that_the_template_opened_is_read_as_reasoning():
    renderer = Renderer(tokenizer_with("qwen3_thinking_2507"), agent_with().tool_schemas)
    draft = call("deleteContext", msg_id=3)
    message = renderer.parse(renderer.codec.encode(f"{draft}\n</think>\n\n{call('buildIndex')}<|im_end|>")).message
    assert message == Message("assistant", "", draft, (ToolCall("buildIndex", {}),))


def test_the_end_of_text_also_stops_a_turn_and_the_join_then_closes_it():
    tokenizer = tokenizer_with("qwen3")
    tokenizer._special_tokens_map = tokenizer._special_tokens_map | {"eos_token": "<|endoftext|>"}
    renderer = Renderer(tokenizer, agent_with().tool_schemas)
    sampled = renderer.codec.encode("Done.<|endoftext|>")
    assert set(renderer.stop_ids) == set(renderer.codec.encode("<|endoftext|><|im_end|>"))
    assert renderer.parse(sampled).message.content == "Done."
    assert renderer.join(sampled, [Message("tool", "{}")])[0] == renderer.end_id
