"""The one contract of embedded and server search."""

import random
import re
from itertools import product

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.documents.document import build_document
from contextpilot.documents.search.elasticsearch import SearchServer
from contextpilot.documents.search.highlights import highlight
from contextpilot.documents.search.query import parse_keywords
from contextpilot.documents.search.tantivy import EmbeddedIndex
from contextpilot.settings import DocumentSettings
from contextpilot.settings.services import RetrySettings, SearchSettings
from tests.support.search_server import chunks_of, shared_server


@pytest.fixture(params=["embedded", "server"])
async def make_index(request):
    if request.param == "embedded":
        yield EmbeddedIndex
        return
    where = SearchSettings(host=shared_server().address, index_prefix="contract")
    # With one try, a query that the server refuses fails its test.
    server = SearchServer(where, Keys(), RetrySettings(attempts=1), Usage())
    yield server.index
    await server.aclose()


@pytest.fixture
def search(make_index):
    async def search(texts, *keywords, **options):
        return (await make_index(chunks_of(texts), DocumentSettings(**options)).search(keywords)).hits

    return search


@pytest.fixture
def found(search):
    async def found(texts, *keywords, **options):
        return [hit.chunk_id for hit in await search(texts, *keywords, **options)]

    return found


def unmarked(passage):
    return re.sub("</?em>", "", passage)


async def test_keywords_are_alternatives_and_rare_ones_rank_higher(found):
    assert await found(["gull one", "gull two", "tern three", "none here"], "gull", "tern") == [2, 0, 1]


async def test_the_score_is_bm25(search):
    # Equal lengths and one occurrence leave the idf alone: ln(1 + (3 - 1 + 0.5) / (1 + 0.5)).
    (hit,) = await search(["a b", "c d", "e f"], "c")
    assert hit.score == pytest.approx(0.98083)


async def test_a_keyword_with_spaces_is_a_phrase_with_slop_two(search):
    texts = ["red kite", "red a kite", "red a b kite", "red a b c kite", "red", "kite red"]
    hits = await search(texts, "red kite")
    assert sorted(hit.chunk_id for hit in hits) == [0, 1, 2, 5]
    assert all(hit.highlights[0].count("<em>") == 2 for hit in hits)


async def test_the_closer_a_phrase_matches_the_more_it_scores(search):
    hits = await search(["red a b kite", "red a kite b", "red kite a b"], "red kite")
    assert [hit.chunk_id for hit in hits] == [2, 1, 0]
    assert [hit.score / hits[0].score for hit in hits] == pytest.approx([1, 0.647, 0.478], abs=0.001)


@pytest.mark.parametrize("text", ["b a c", "a c b", "a x b x c", "a b x x c"])
def test_every_loose_match_of_a_longer_phrase_is_marked(text):
    (passage,) = highlight(text, parse_keywords(["a b c"]), 1, 50)
    assert sorted(re.findall("<em>(.)</em>", passage)) == ["a", "b", "c"]


HARBOUR = [
    "In 1901 it rained.",
    "The lamp was first lit by Ansgar.",
    "A red kite.",
    "The kite is not red.",
    "灯塔由安斯加点亮。",
]


@pytest.mark.parametrize(
    ("keywords", "chunk_ids", "as_words", "without_fallback"),
    [
        (["Who lit the lamp?"], [1, 3], ["Who lit the lamp?"], []),
        (["In 1901", "who lit a lamp?"], [0, 1, 2], ["who lit a lamp?"], [0]),
        (["red kite", "Ansgar"], [1, 2], [], [1, 2]),
        (["谁 点亮了灯塔？"], [4], ["谁 点亮了灯塔？"], []),
        (["谁点亮了灯塔？"], [4], [], [4]),
        (["absent", "also absent"], [], ["also absent"], []),
        (["red red"], [2, 3], ["red red"], []),
        ([f"{'absent ' * 40}Ansgar"], [1], [f"{'absent ' * 40}Ansgar"], []),
    ],
)
async def test_only_a_phrase_that_finds_nothing_falls_back_to_its_words(
    make_index, found, keywords, chunk_ids, as_words, without_fallback
):
    result = await make_index(chunks_of(HARBOUR), DocumentSettings()).search(keywords)
    assert (sorted(hit.chunk_id for hit in result.hits), result.searched_as_words) == (chunk_ids, as_words)
    assert sorted(await found(HARBOUR, *keywords, word_fallback=False)) == without_fallback


async def test_after_a_fallback_words_that_stand_together_rank_higher_and_are_marked(search):
    first, second = await search(["tower of the old", "of the old tower"], "granite old tower")
    assert (first.highlights, second.chunk_id) == (("of the <em>old</em> <em>tower</em>",), 0)


async def test_a_phrase_finds_the_chunks_that_hold_it_in_any_arrangement_within_the_slop(make_index):
    draw = random.Random(0)
    texts = [" ".join(draw.choices("abcdex", k=draw.randrange(3, 12))) for _ in range(40)]
    index = make_index(chunks_of(texts), DocumentSettings(word_fallback=False, search_hits=40, highlights=0))

    def holds(words, phrase):
        for chosen in product(*([at for at, word in enumerate(words) if word == term] for term in phrase)):
            shifts = [at - offset for offset, at in enumerate(chosen)]
            if len(set(chosen)) == len(phrase) and max(shifts) - min(shifts) <= 2:
                return True
        return False

    for _ in range(60):
        phrase = draw.choices("abcde", k=draw.randrange(2, 6))
        found = sorted(hit.chunk_id for hit in (await index.search([" ".join(phrase)])).hits)
        assert found == [number for number, text in enumerate(texts) if holds(text.split(), phrase)], phrase


async def test_ties_go_to_the_lower_chunk_id(found):
    assert await found(["same words"] * 40, "same", "words", search_hits=3) == [0, 1, 2]


@pytest.mark.parametrize("keyword", ['"gull', "-gull", "gull*", "terms:gull", "(gull", "gull^", "\\gull", "gull\ud800"])
async def test_keywords_are_never_query_syntax(found, keyword):
    assert await found(["gull", "gulls"], keyword) == [0]


@pytest.mark.parametrize("keywords", [[], [""], ["  "], ["*"], [".*"], ["absent"], ["absent words"], ["x" * 70_000]])
async def test_no_match_is_no_hit(found, keywords):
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
        ("kule KIRMIZI oldu", "kırmızı", "KIRMIZI"),
        ("bir Işık var", "ISIK", "Işık"),
        ("bu İzmir mi", "izmir", "İzmir"),
        ("do Łodzi", "lodzi", "Łodzi"),
        ("do Lodzi", "ŁODZI", "Lodzi"),
        ("tàu Đến rồi", "den", "Đến"),
        ("til Ærø nu", "aero", "Ærø"),
        ("il-Ħamrun u", "hamrun", "Ħamrun"),
        ("ƙasa ɗaya", "daya", "ɗaya"),
        ("бұл ғылым", "гылым", "ғылым"),
        ("der Leucht\xadturm\xadwärter\xad da", "Leuchtturmwärter", "Leucht\xadturm\xadwärter"),
        ("der Leucht\xad\r\nturm da", "leuchtturm", "Leucht\xad\r\nturm"),
        ("der Leuchtturm da", "Leucht\xadturm", "Leuchtturm"),
        *(
            (f"\ufeffa light{mark}house b", "lighthouse", f"light{mark}house")
            for mark in "\u200b\u200c\u200d\u200e\u2060\ufeff"
        ),
        ("این کتاب\u200cها", "کتاب", "کتاب"),
        ("هذا كتـــاب", "كتاب", "كتـــاب"),
        ("it is Marta's boat", "marta", "Marta"),
    ],
)
async def test_any_script_is_found_and_marked(search, text, keyword, marked):
    (hit,) = await search(["filler", text], keyword)
    assert (hit.chunk_id, hit.highlights) == (1, (text.replace(marked, f"<em>{marked}</em>"),))


@pytest.mark.parametrize(
    ("texts", "keyword"), [(["京城以北", "我在北京"], "北京"), (["12 or AB", "see AB-12"], "AB-12")]
)
async def test_parts_that_stand_together_rank_higher(found, texts, keyword):
    assert await found(texts, keyword) == [1, 0]


async def test_highlights_follow_the_settings_and_show_different_keywords(search):
    text = ("sand " * 60).join(["gull ", "gull ", "gull ", "tern "])
    (hit,) = await search([text], "gull", "tern", highlight_chars=80)
    assert [re.findall("<em>(.*?)</em>", passage) for passage in hit.highlights] == [["tern"], ["gull"]]
    assert all(60 <= len(unmarked(passage)) <= 80 for passage in hit.highlights)
    assert all(set(unmarked(passage).split()) <= {"sand", "gull", "tern"} for passage in hit.highlights)
    assert (await search([text], "gull", highlights=0))[0].highlights == ()


async def test_a_phrase_is_marked_only_where_it_occurs(search):
    (hit,) = await search(["red sky over the wide sea, a red kite"], "red kite")
    assert hit.highlights == ("red sky over the wide sea, a <em>red</em> <em>kite</em>",)


@pytest.mark.parametrize("chars", range(20, 26))
def test_highlights_hold_whole_characters(chars):
    (passage,) = highlight("👩‍🔬" * 30 + "北" + "👩‍🔬" * 30, parse_keywords(["北"]), 2, chars)
    assert passage.replace("👩‍🔬", "") == "<em>北</em>"


async def test_a_document_may_have_no_words_and_chunks_without_any_change_no_score(search):
    assert await search([], "gull") == await search(["...", " "], "gull") == []
    assert await search(["gull", "tern", "..."], "gull") == await search(["gull", "tern"], "gull") != []


async def test_a_word_of_any_length_matches_only_itself(found):
    words = ["x" * 255, "x" * 256, "x" * 255 + "y", "\U00010428" * 100, "é" * 70_000]
    texts = [f"{word} end" for word in words]
    for number, word in enumerate(words):
        assert await found(texts, word) == await found(texts, f"{word} end") == [number]


async def test_a_search_uses_its_first_256_words_and_a_phrase_its_first_32(found):
    han = "".join(map(chr, range(0x4E00, 0x4E00 + 3000)))
    assert await found([han[255], han[256]], han) == await found([han[255], han[256]], *han) == [0]
    assert await found([han[:32], han[:31]], " ".join(han)) == [0]


PIECES = ["a ", "b ", "c ", "d. ", "北", "京", "é ", "\n", "😀"]
_draw = random.Random(0)
TEXTS = ["".join(_draw.choices(PIECES, k=_draw.randrange(40))) for _ in range(25)]
keywords = st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join) | st.text(max_size=5), max_size=3)


@settings(derandomize=True, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck))
@given(keywords=keywords, chars=st.integers(1, 40))
async def test_hits_are_in_order_and_have_marked_passages_from_their_chunk(search, keywords, chars):
    hits = await search(TEXTS, *keywords, highlight_chars=chars)
    assert hits == sorted(hits, key=lambda hit: (-hit.score, hit.chunk_id))
    for hit in hits:
        assert 1 <= len(hit.highlights) <= 2
        assert all("<em>" in passage and unmarked(passage) in TEXTS[hit.chunk_id] for passage in hit.highlights)


async def test_an_emoji_on_a_chunks_edge_is_found_in_a_built_document(byte_tokenizer, make_index):
    text, options = "x" * 30 + "😀" + "y " * 30, DocumentSettings(chunk_tokens=32)
    document = build_document("a.txt", text, byte_tokenizer, options, make_index)
    assert document.total_tokens == len(text.encode())
    assert [(hit.chunk_id, hit.highlights[0][:12]) for hit in await document.search(["😀"])] == [(1, "<em>😀</em>y ")]


def test_a_document_is_named_by_its_content(byte_tokenizer):
    text, options = "some words", DocumentSettings()
    document = build_document("a.txt", text, byte_tokenizer, options)
    assert document.id == build_document("b.txt", text, byte_tokenizer, options).id
    assert document.id != build_document("a.txt", text + "z", byte_tokenizer, options).id
