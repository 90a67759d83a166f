from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.rendering.codec import cache_token_ids, unguard
from tests.support.tokenizers import QWEN_CONTROLS, renderer_for

CONTROLS = ["<|im_start|>", "<|im_end|>", *QWEN_CONTROLS]
TEXTS = st.lists(st.sampled_from([*CONTROLS, "<", "|>", "\ufdd0", "\ufdd1", " a", "\n", "é", "灯", "🙂"])).map("".join)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(TEXTS)
def test_guarded_text_has_no_control_token_and_comes_back_whole(text):
    codec = renderer_for().codec
    token_ids = codec.encode(codec.guard(text))
    assert token_ids == codec.plain.encode(text).ids
    assert not set(token_ids) & {codec.control_ids[control] for control in CONTROLS}
    assert unguard(codec.decode(token_ids)) == text


def test_unguarded_control_strings_are_control_tokens():
    renderer = renderer_for()
    text = "<|im_start|>assistant\n<think>\n</think> a<|im_end|>"
    assert renderer.codec.encode(text) == renderer.tokenizer.encode(text, add_special_tokens=False)
    assert renderer.codec.decode(renderer.codec.encode(text)) == text


def test_a_control_string_spelt_in_ordinary_tokens_stays_so_through_decoding():
    codec = renderer_for().codec
    token_ids = [*codec.plain.encode("<tool_call>").ids, codec.control_ids["<tool_call>"]]
    assert codec.encode(codec.decode(token_ids)) == token_ids


def test_keys_and_nested_values_are_guarded_too():
    guarded = renderer_for().codec.guard({"<think>": [{"a": "<|im_end|>"}, 3, None]})
    ((key, (inner, *others)),) = guarded.items()
    assert key != "<think>" == unguard(key)
    assert inner["a"] != "<|im_end|>" == unguard(inner["a"])
    assert others == [3, None]


def test_the_token_cache_keeps_what_is_in_use_and_forgets_the_rest(monkeypatch):
    monkeypatch.setattr("contextpilot.rendering.codec._CACHED_TOKENS", 1000)
    encoded, huge = [], "x" * 2000
    encode = cache_token_ids(lambda text: encoded.append(text) or list(text.encode()))
    for number in range(100):
        assert bytes(encode("system")) == b"system"
        encode(f"result {number}")
    for text in ("result 0", "result 99", huge, huge):
        encode(text)
    assert [encoded.count(text) for text in ("system", "result 0", "result 99", huge)] == [1, 2, 1, 2]
