import json
import random
import tracemalloc
from functools import cache

import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import Qwen2Tokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter

from contextpilot.documents import tokens
from contextpilot.documents.tokens import TokenSpans, token_spans
from contextpilot.rendering.word_cache import WordCache
from contextpilot.spaces import splits_at_spaces
from tests.support.tokenizers import renderer_for

PIECES = [
    *"    \n\r\t\x1c\x85\xa0\u180e\u2028\u3000\u0301.,_(-'\"1灯😀",
    "'s",
    "the",
    "Lantern",
    "AB",
    "1234",
    "e",
    "\\n",
]
BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
GPT2 = pre_tokenizers.ByteLevel(add_prefix_space=False)


@cache
def texts():
    chance = random.Random(0)
    return ["".join(chance.choices(PIECES, k=chance.randrange(12))) for _ in range(1500)]


def trained(pre_tokenizer, normalizer=None):
    """On the very texts, so that any two neighbours that it leaves together may merge."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.normalizer = pre_tokenizer, normalizer
    tokenizer.train_from_iterator(texts(), trainers.BpeTrainer(vocab_size=3000, show_progress=False))
    return tokenizer


def like_qwen():
    backend = Qwen2Tokenizer().backend_tokenizer
    return trained(backend.pre_tokenizer, backend.normalizer)


def by_pattern(pattern):
    return trained(pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), BYTES]))


SAFE = {
    "smollm2": lambda: renderer_for().codec.plain,
    "digits": lambda: trained(pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), GPT2])),
    "qwen": like_qwen,
    "llama3": lambda: by_pattern(TikTokenConverter().pattern),
}
UNSAFE = {
    "no split": lambda: trained(BYTES),
    "spaces trail": lambda: by_pattern(r"\S+ ?"),
    "a step after bytes": lambda: trained(pre_tokenizers.Sequence([GPT2, pre_tokenizers.Metaspace()])),
    "strips": lambda: trained(GPT2, normalizers.Strip()),
}


def agrees(tokenizer, words):
    cached = WordCache(tokenizer, words)
    return all(list(cached.encode(text)) == tokenizer.encode(text).ids for text in texts())


@pytest.mark.parametrize("name", SAFE)
def test_words_give_the_tokens_of_the_whole_text_also_as_the_table_fills(name):
    tokenizer = SAFE[name]()
    assert splits_at_spaces(json.loads(tokenizer.to_str()))
    assert agrees(tokenizer, words=300)


@pytest.mark.parametrize("name", [*SAFE, *UNSAFE])
def test_a_documents_tokens_lie_where_the_tokenizer_says(name):
    tokenizer = (SAFE | UNSAFE)[name]()
    for text in (*texts()[:300], "".join(texts())):
        assert list(token_spans(text, tokenizer)) == tokenizer.encode(text).offsets


@pytest.mark.parametrize("name", [*SAFE, *UNSAFE])
def test_spans_by_number_are_those_in_order_across_blocks(name, monkeypatch):
    monkeypatch.setattr(tokens, "_BLOCK_CHARS", 200)
    chance, tokenizer, text = random.Random(0), (SAFE | UNSAFE)[name](), "".join(texts()[:300])
    expected, spans, first = list(token_spans(text, tokenizer)), TokenSpans(text, tokenizer), 0
    while count := spans.count(first, most := chance.choice([1, 7, 300])):
        assert [spans[token] for token in range(first, first + count)] == expected[first : first + most]
        first += chance.randint(0, count)
    assert first == len(expected) > 500


@pytest.mark.parametrize("name", UNSAFE)
def test_a_tokenizer_for_which_they_would_not_is_known(name):
    tokenizer = UNSAFE[name]()
    assert not splits_at_spaces(json.loads(tokenizer.to_str()))
    assert not agrees(tokenizer, words=300)


def test_the_words_kept_of_a_document_with_few_spaces_are_bounded(monkeypatch):
    monkeypatch.setattr(tokens, "_BLOCK_CHARS", 500)
    monkeypatch.setattr(tokens, "_KNOWN_CHARS", 500)
    chance, tokenizer = random.Random(0), SAFE["smollm2"]()
    text = " ".join("".join(chance.choices("灯塔守人船", k=100)) for _ in range(150))
    assert list(token_spans(text, tokenizer)) == tokenizer.encode(text).offsets
    tracemalloc.start()
    count = sum(1 for _ in token_spans(text, tokenizer))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30 * count  # A span that is kept takes 64 bytes.
