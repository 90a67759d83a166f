import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.documents.compression import ExtractiveCompressor

compress = ExtractiveCompressor().compress


def is_subsequence(part, whole):
    rest = iter(whole)
    return all(item in rest for item in part)


@settings(derandomize=True, deadline=None)
@given(
    words=st.lists(st.sampled_from(["the", "tide", "turned.", "Oslo", "42,", "é!", "-"]), min_size=1, max_size=200),
    space=st.sampled_from([" ", "\n", "  "]),
    percent=st.floats(0.01, 100),
)
async def test_the_share_of_words_is_kept_in_order(words, space, percent):
    kept = await compress(space.join(words), percent)
    assert len(kept.split()) == max(1, round(len(words) * percent / 100))
    assert is_subsequence(kept.split(), words)
    assert kept == await compress(space.join(words), percent)


async def test_the_fact_outlives_the_filler():
    filler = "it was a day like any other day. " * 10
    assert "Ingrid paid 412 crowns." in await compress(f"{filler}Ingrid paid 412 crowns. {filler}", 5)


@pytest.mark.parametrize("text", ["港口的灯塔建于很久以前。" * 50, "天地玄黄" * 200, '{"k":1},' * 400])
async def test_text_with_no_spaces_shrinks_too(text):
    kept = await compress(text, 10)
    assert len(kept) == pytest.approx(len(text) / 10, rel=0.2)
    assert is_subsequence(kept, text)


@pytest.mark.parametrize(("text", "percent"), [(" all\n of  it ", 100), ("", 10), ("word", 1)])
async def test_with_nothing_to_drop_the_text_is_unchanged(text, percent):
    assert await compress(text, percent) == text


@pytest.mark.parametrize("percent", [0, -1, 101, float("nan")])
async def test_a_percent_out_of_range_is_refused(percent):
    with pytest.raises(ValueError, match="percent"):
        await compress("some words", percent)
