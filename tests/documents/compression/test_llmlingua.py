"""The real loading and scoring code, on a tiny BERT whose weights are set so that it keeps the words in FACTS."""

import asyncio
import json
import random
import sys
import threading

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import BertConfig, BertForTokenClassification, BertModel, BertTokenizer

from contextpilot.clients.keys import Keys
from contextpilot.clients.service import Service
from contextpilot.clients.usage import Usage
from contextpilot.documents.compression import make_compressor
from contextpilot.documents.compression.pieces import Pieces
from contextpilot.errors import ServiceError, UserError
from contextpilot.settings import Settings

FACTS = ["Ing", "##rid", "$", "3", ",", "412", "灯", "塔"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "tide", ".", *FACTS]
WINDOW = 16


def save_model(folder, kind=BertForTokenClassification, **config):
    sizes = {"hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 0, "num_attention_heads": 1}
    model = kind(BertConfig(vocab_size=len(VOCABULARY), max_position_embeddings=WINDOW, **sizes, **config))
    with torch.no_grad():
        model.base_model.embeddings.word_embeddings.weight.copy_(
            torch.tensor([[0, 9] if token in FACTS else [9, 0] for token in VOCABULARY])
        )
        if hasattr(model, "classifier"):
            model.classifier.weight.copy_(torch.eye(model.num_labels, 2))
    model.save_pretrained(folder)
    BertTokenizer({token: i for i, token in enumerate(VOCABULARY)}, do_lower_case=False).save_pretrained(folder)
    return folder


def compressor_for(folder, usage=None):
    chosen = {"compression": {"backend": "llmlingua", "model": str(folder)}, "retry": {"attempts": 2, "first_wait": 0}}
    return make_compressor(Settings.model_validate(chosen), Keys(), Usage() if usage is None else usage)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def compressor(folder):
    return compressor_for(folder)


@pytest.fixture
def inputs(monkeypatch):
    """The thread and the tokens of each forward pass."""
    seen, forward = [], BertForTokenClassification.forward

    def recorded(self, input_ids):
        seen.append((threading.current_thread(), [VOCABULARY[i] for i in input_ids[0]]))
        return forward(self, input_ids)

    monkeypatch.setattr(BertForTokenClassification, "forward", recorded)
    return seen


@pytest.mark.parametrize(
    ("text", "percent", "kept"),
    [
        ("the Ingrid tide $3,412 the", 40, "Ingrid $3,412"),
        ("the tide. " * 49 + "Ingrid $3,412", 2, "Ingrid $3,412"),
        ("the " * 13 + "Ingrid " + "tide " * 86, 1, "Ingrid"),
        ("港口的灯塔建于很久以前", 20, "灯塔"),
        ("\x07 the 🦄 Ingrid", 1, "Ingrid"),
        ("", 10, ""),
        (" the\n tide ", 100, " the\n tide "),
    ],
    ids=["spelling", "last window", "word across windows", "chinese", "unknown", "empty", "all"],
)
async def test_the_best_rated_words_are_kept_as_written(compressor, text, percent, kept):
    assert await compressor.compress(text, percent) == kept


@settings(derandomize=True, deadline=None)
@given(
    parts=st.lists(st.sampled_from([*VOCABULARY, " ", "\n", ". ", "。", "\x00", "x" * 120]) | st.text(), max_size=60),
    percent=st.floats(1, 100),
)
async def test_any_text_shrinks_to_a_part_of_itself(compressor, parts, percent):
    text = "".join(parts)
    kept = await compressor.compress(text, percent)
    rest = iter(text)
    assert all(character in rest for character in "".join(kept.split()))
    assert bool(text.split()) <= len(Pieces(kept)) <= Pieces(text).budget(percent)


async def test_windows_end_with_sentences_and_hold_no_control_token(compressor, inputs):
    await compressor.compress("the tide the tide the. " * 3 + "[SEP]", 10)
    sentence = ["the", "tide", "the", "tide", "the", "."]
    assert [tokens for _, tokens in inputs] == [
        ["[CLS]", *sentence, *sentence, "[SEP]"],
        ["[CLS]", *sentence, "[UNK]", "[UNK]", "[UNK]", "[SEP]"],
    ]


async def test_the_model_loads_once_and_rates_a_text_once_off_the_loop(tmp_path, inputs):
    usage = Usage()
    compressor = compressor_for(tmp_path, usage)
    assert isinstance(compressor, Service)
    save_model(tmp_path)
    random_state = random.getstate(), torch.get_rng_state().tolist()
    kept = await asyncio.gather(*(compressor.compress("the Ingrid 412 $ tide", percent) for percent in (60, 60, 100)))
    assert kept == ["Ingrid 412 $", "Ingrid 412 $", "the Ingrid 412 $ tide"]
    assert len(inputs) == 1
    (tmp_path / "config.json").unlink()
    await compressor.check()
    await compressor.aclose()
    (thread,) = {thread for thread, _ in inputs}
    assert thread is not threading.current_thread()
    assert (usage["compressor/calls"], usage["compressor/failures"]) == (4, 0)
    assert random_state == (random.getstate(), torch.get_rng_state().tolist())


async def test_a_model_that_fails_is_an_outage(compressor, monkeypatch):
    def no_memory(self, input_ids):
        raise RuntimeError("can't allocate memory")

    with monkeypatch.context() as patch:
        patch.setattr(BertForTokenClassification, "forward", no_memory)
        with pytest.raises(ServiceError, match=r"compressor failed.*allocate memory.*try 2 of 2"):
            await compressor.compress("tide Ingrid", 50)
    assert await compressor.compress("tide Ingrid", 50) == "Ingrid"


@pytest.mark.parametrize("other", [{"kind": BertModel}, {"num_labels": 9}])
async def test_another_kind_of_model_is_refused(tmp_path, other):
    with pytest.raises(UserError, match="not an LLMLingua-2 model"):
        await compressor_for(save_model(tmp_path, **other)).check()


async def test_broken_weights_are_named(tmp_path):
    (save_model(tmp_path) / "model.safetensors").write_bytes(b"cut off")
    with pytest.raises(UserError, match=f"Cannot load compression.model {tmp_path}"):
        await compressor_for(tmp_path).check()


async def test_code_that_comes_with_a_model_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda question: "y")
    save_model(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(UserError, match="custom code"):
        await compressor_for(tmp_path).check()
    assert not (tmp_path / "ran").exists()


def test_without_the_extra_the_error_says_how_to_install_it(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match=r"pip install .*\[llmlingua\]"):
        compressor_for(folder)
