from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.messages import Message, ToolCall
from contextpilot.rendering.piece_cache import PieceCache
from tests.support.serving import OPENING
from tests.support.tokenizers import STYLES, renderer_for

TEXTS = st.lists(st.sampled_from([" lan", "tern", "\n", " ", "é", "灯", "<", "0"]), max_size=4).map("".join)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sampled_from(list(STYLES)), st.lists(st.tuples(TEXTS, TEXTS), max_size=4), st.integers(0, 7))
def test_a_render_from_cached_pieces_equals_the_tokenizers_own(style, turns, tool_count):
    renderer, messages = renderer_for(style), list(OPENING)
    tools = renderer.tool_schemas[:tool_count]
    listed = [{"role": message.role, "content": message.content} for message in messages]
    for said, result in turns:
        messages += [
            Message("assistant", said, calls=(ToolCall("plan", {"strategy": result}),)),
            Message("tool", result),
        ]
        calls = [{"type": "function", "function": {"name": "plan", "arguments": {"strategy": result}}}]
        listed += [{"role": "assistant", "content": said, "tool_calls": calls}, {"role": "tool", "content": result}]
        whole = renderer.tokenizer.apply_chat_template(
            listed, tools=tools or None, add_generation_prompt=True, return_dict=False, **STYLES[style][1]
        )
        assert renderer.render(messages, tools) == whole


def test_it_keeps_what_is_in_use_and_forgets_the_rest():
    def encode(piece):
        encoded.append(piece)
        return list(piece.encode())

    cache, encoded, huge = PieceCache(chars=1000), [], "x" * 2000
    for number in range(100):
        assert bytes(list(cache.get("system", encode))) == b"system"
        cache.get(f"result {number}", encode)
    for piece in ("result 0", "result 99", huge, huge):
        cache.get(piece, encode)
    assert [encoded.count(piece) for piece in ("system", "result 0", "result 99", huge)] == [1, 2, 1, 2]
