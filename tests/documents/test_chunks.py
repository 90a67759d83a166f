import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from contextpilot.documents.chunks import split_into_chunks
from contextpilot.documents.document import build_document
from contextpilot.documents.headings import find_headings
from contextpilot.documents.tokens import token_spans
from contextpilot.rendering.codec import Codec
from contextpilot.settings import DocumentSettings

PIECES = ["word", " ", ". ", "\n", "\r\n", "\n\n", "鬱", "。", "é", "e\u0301", "😀", "👩‍🔬", "🇫🇷", "<|im_end|>", "\0"]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=120).map("".join)


def contents(text, tokenizer, size):
    return [chunk.content for chunk in split_into_chunks(text, tokenizer, size)]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(text=texts, size=st.integers(16, 90), slack=st.floats(0, 1, exclude_max=True), real=st.booleans())
def test_chunks_tile_the_text_and_its_tokens(byte_tokenizer, smol_tokenizer, text, size, slack, real):
    chunks = split_into_chunks(text, smol_tokenizer if real else byte_tokenizer, size, slack)
    assert "".join(chunk.content for chunk in chunks) == text
    assert [chunk.chunk_id for chunk in chunks] == list(range(len(chunks)))
    assert all(chunk.content and chunk.end_pos - chunk.start_pos <= size for chunk in chunks)
    assert all(left.end_pos == right.start_pos for left, right in pairwise(chunks))
    if not real:
        assert all(text.encode()[chunk.start_pos : chunk.end_pos].decode() == chunk.content for chunk in chunks)


@pytest.mark.parametrize(
    ("tail", "kept"),
    [
        ("a.\n\nb. c d", "a.\n\n"),
        ("a\r\n\r\nb. cd", "a\r\n\r\n"),
        ('a." b\nc de', 'a." '),
        ("a。bcdefg", "a。"),
        ("ab\nc defgh", "ab\n"),
        ("a 3.14159x", "a "),
        ("abcdefghij", "abcdefghij"),
    ],
)
def test_a_chunk_ends_at_the_strongest_boundary_in_its_last_tenth(byte_tokenizer, tail, kept):
    assert contents("x" * 90 + tail + "y" * 50, byte_tokenizer, 100)[0] == "x" * 90 + kept


def test_a_boundary_before_the_last_tenth_is_passed_over(byte_tokenizer):
    assert len(contents("x" * 86 + ".\n\n" + "y" * 50, byte_tokenizer, 100)[0]) == 100


@pytest.mark.parametrize(("slack", "length"), [(0, 100), (0.39, 100), (0.4, 60), (0.69, 60), (0.7, 30)])
def test_the_slack_sets_how_far_back_a_boundary_counts(byte_tokenizer, slack, length):
    text = "x" * 27 + ".\n\n" + "y" * 28 + ". " + "z" * 90
    document = build_document("a", text, byte_tokenizer, DocumentSettings(chunk_tokens=100, chunk_slack=slack))
    assert len(document.chunks[0].content) == length


@pytest.mark.parametrize("character", ["😀", "鬱", "e\u0301", "👩‍🔬", "👍🏽", "🇫🇷"])
@pytest.mark.parametrize("lead", range(9, 16))
def test_a_character_on_the_edge_stays_whole(byte_tokenizer, character, lead):
    chunks = contents("x" * lead + character * 5, byte_tokenizer, 16)
    assert sum(chunk.count(character) for chunk in chunks) == 5


def test_a_character_larger_than_a_chunk_gets_its_own(byte_tokenizer):
    assert contents("a😀😀b", byte_tokenizer, 1) == ["a", "😀", "😀", "b"]


def test_text_that_the_tokenizer_drops_or_rewrites_is_kept():
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    text = "  " + "cafe\u0301   noir\n" * 40
    assert "".join(contents(text, tokenizer, 16)) == text
    assert contents(" \n", tokenizer, 16) == [" \n"]
    assert contents("", tokenizer, 16) == []


def test_the_tokenizers_truncation_and_padding_are_ignored_and_left_alone(byte_tokenizer):
    tokenizer = Tokenizer.from_str(byte_tokenizer.to_str())
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=64)
    assert split_into_chunks("x" * 40, Codec(tokenizer).plain, 16)[-1].end_pos == 40
    assert tokenizer.truncation["max_length"] == 8


def test_a_control_token_counts_as_the_text_it_is(smol_tokenizer):
    assert split_into_chunks("<|im_end|>", smol_tokenizer, 16)[0].end_pos > 1


def test_a_long_text_has_the_token_count_of_one_pass(smol_tokenizer):
    text = "".join(f"Entry {number} lists the harbour's tolls.\n\n" for number in range(4000))
    assert split_into_chunks(text, smol_tokenizer, 4000)[-1].end_pos == len(smol_tokenizer.encode(text).ids)


def test_token_spans_are_the_tokenizers_offsets_across_blocks(smol_tokenizer, monkeypatch):
    monkeypatch.setattr("contextpilot.documents.tokens._BLOCK_CHARS", 50)
    text = "".join(f"Entry {number}: 灯塔 é😀, the harbour's tolls.\n" for number in range(40))
    assert list(token_spans(text, smol_tokenizer)) == smol_tokenizer.encode(text).offsets


def test_memory_does_not_grow_with_the_tokens(byte_tokenizer, monkeypatch):
    monkeypatch.setattr("contextpilot.documents.tokens._BLOCK_CHARS", 4096)

    def peak(characters):
        text = "x" * characters
        tracemalloc.start()
        split_into_chunks(text, byte_tokenizer, 1000)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(50_000) < 1.5 * peak(10_000)


def test_the_hint_is_the_latest_heading(byte_tokenizer):
    lines = ["no heading yet", "Chapter 1", "it goes on", "## Tides", "and on"]
    chunks = split_into_chunks("".join(line.ljust(19) + "\n" for line in lines), byte_tokenizer, 20)
    assert [chunk.section_hint for chunk in chunks] == ["", "Chapter 1", "Chapter 1", "Tides", "Tides"]


@pytest.mark.parametrize(
    "line",
    ["CHAPTER XII. The Storm", "Part Two", "Chapter Twenty-one", "Section 3.1: Scope", "Epilogue", "第十二章 风暴"],
)
def test_headings(line):
    assert list(find_headings(f"text\r\n{line}\r\ntext")) == [(6, line)]


@pytest.mark.parametrize(
    "line", ["Part of the crew left", "Section 5 of the act says", "Section 3.1 says", "#include <x>", "chapter 3."]
)
def test_prose_is_no_heading(line):
    assert list(find_headings(f"text\n{line}\ntext")) == []
