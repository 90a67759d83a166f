import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.documents.chunks import Chunk
from contextpilot.documents.document import build_document
from contextpilot.documents.embedded import EmbeddedIndex
from contextpilot.documents.highlights import highlight
from contextpilot.documents.search import parse_keywords
from contextpilot.settings import DocumentSettings


async def search(texts, *keywords, **options):
    chunks = [Chunk(number, text, 0, 0, "") for number, text in enumerate(texts)]
    return await EmbeddedIndex(chunks, DocumentSettings(**options)).search(keywords)


async def found(texts, *keywords, **options):
    return [hit.chunk_id for hit in await search(texts, *keywords, **options)]


def unmarked(passage):
    return re.sub("</?em>", "", passage)


async def test_keywords_are_alternatives_and_rare_ones_rank_higher():
    assert await found(["gull one", "gull two", "tern three", "none here"], "gull", "tern") == [2, 0, 1]


async def test_the_score_is_bm25():
    # Equal lengths and one occurrence leave the idf alone: ln(1 + (3 - 1 + 0.5) / (1 + 0.5)).
    (hit,) = await search(["a b", "c d", "e f"], "c")
    assert hit.score == pytest.approx(0.98083)


async def test_a_keyword_with_spaces_is_a_phrase_with_slop_two():
    texts = ["red kite", "red a kite", "red a b kite", "red a b c kite", "red", "kite red"]
    hits = await search(texts, "red kite")
    assert sorted(hit.chunk_id for hit in hits) == [0, 1, 2, 5]
    assert all(hit.highlights[0].count("<em>") == 2 for hit in hits)


async def test_ties_go_to_the_lower_chunk_id():
    assert await found(["same words"] * 40, "same", "words", search_hits=3) == [0, 1, 2]


@pytest.mark.parametrize("keyword", ['"gull', "-gull", "gull*", "terms:gull", "(gull", "gull^", "\\gull", "gull\ud800"])
async def test_keywords_are_never_query_syntax(keyword):
    assert await found(["gull", "gulls"], keyword) == [0]


@pytest.mark.parametrize("keywords", [[], [""], ["  "], ["*"], [".*"], ["absent"], ["gull OR tern"], ["x" * 70_000]])
async def test_no_match_is_no_hit(keywords):
    assert await found(["gull", "tern"], *keywords) == []


@pytest.mark.parametrize(
    ("text", "keyword", "marked"),
    [
        ("他们在北京大学读书。", "北京大学", "北京大学"),
        ("他们用Python写程序", "python", "Python"),
        ("東京タワーに行く", "タワー", "タワー"),
        ("서울은 크다", "서울", "서울"),
        ("ฉันชอบกินข้าว", "ข้าว", "ข้าว"),
        ("यह हिन्दी है", "हिन्दी", "हिन्दी"),
        ("В Москве снег", "москве", "Москве"),
        ("😀 un Café noir", "cafe", "Café"),
        ("un cafe\u0301 noir", "CAFÉ", "cafe\u0301"),
        ("die Straße dort", "STRASSE", "Straße"),
        ("room ４２ here", "42", "４２"),
        ("launch🚀now", "🚀", "🚀"),
        ("it is Marta's boat", "marta", "Marta"),
    ],
)
async def test_any_script_is_found_and_marked(text, keyword, marked):
    (hit,) = await search(["filler", text], keyword)
    assert (hit.chunk_id, hit.highlights) == (1, (text.replace(marked, f"<em>{marked}</em>"),))


@pytest.mark.parametrize(
    ("texts", "keyword"), [(["京城以北", "我在北京"], "北京"), (["12 or AB", "see AB-12"], "AB-12")]
)
async def test_parts_that_stand_together_rank_higher(texts, keyword):
    assert await found(texts, keyword) == [1, 0]


async def test_highlights_follow_the_settings_and_show_different_keywords():
    text = ("sand " * 60).join(["gull ", "gull ", "gull ", "tern "])
    (hit,) = await search([text], "gull", "tern", highlight_chars=80)
    assert [re.findall("<em>(.*?)</em>", passage) for passage in hit.highlights] == [["tern"], ["gull"]]
    assert all(60 <= len(unmarked(passage)) <= 80 for passage in hit.highlights)
    assert all(set(unmarked(passage).split()) <= {"sand", "gull", "tern"} for passage in hit.highlights)
    assert (await search([text], "gull", highlights=0))[0].highlights == ()


async def test_a_phrase_is_marked_only_where_it_occurs():
    (hit,) = await search(["red sky over the wide sea, a red kite"], "red kite")
    assert hit.highlights == ("red sky over the wide sea, a <em>red</em> <em>kite</em>",)


@pytest.mark.parametrize("chars", range(20, 26))
def test_highlights_hold_whole_characters(chars):
    (passage,) = highlight("👩‍🔬" * 30 + "北" + "👩‍🔬" * 30, parse_keywords(["北"]), 2, chars)
    assert passage.replace("👩‍🔬", "") == "<em>北</em>"


words = st.lists(st.sampled_from(["a ", "b ", "c ", "d. ", "北", "京", "é ", "\n", "😀"]), max_size=40).map("".join)


@settings(derandomize=True, deadline=None, max_examples=120)
@given(texts=st.lists(words, max_size=5), keyword=words.map(lambda text: text[:7]), chars=st.integers(1, 40))
async def test_every_hit_has_marked_passages_from_its_chunk(texts, keyword, chars):
    for hit in await search(texts, keyword, highlight_chars=chars):
        assert 1 <= len(hit.highlights) <= 2
        assert all("<em>" in passage and unmarked(passage) in texts[hit.chunk_id] for passage in hit.highlights)


async def test_a_built_document_is_searchable_and_named_by_its_content(byte_tokenizer):
    text, options = "x" * 30 + "😀" + "y " * 30, DocumentSettings(chunk_tokens=32)
    document = build_document("a.txt", text, byte_tokenizer, options)
    assert document.total_tokens == len(text.encode())
    assert [hit.chunk_id for hit in await document.search(["😀"])] == [1]
    assert document.id == build_document("b.txt", text, byte_tokenizer, options).id
    assert document.id != build_document("a.txt", text + "z", byte_tokenizer, options).id
