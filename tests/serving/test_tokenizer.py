import copy
import fnmatch

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from contextpilot.errors import UserError
from contextpilot.messages import Message, ToolCall
from contextpilot.rendering import loading
from contextpilot.serving.tokenizer import policy_renderer
from contextpilot.settings import Settings
from tests.support.serving import OPENING
from tests.support.tokenizers import agent_with, renderer_for

TOOLS = agent_with().tool_schemas
TURN = Message("assistant", "Look.", "Hm, <|im_end|>.", (ToolCall("readChunk", {"chunk_id": 1}),))


def renderer_of(**policy):
    return policy_renderer(Settings(policy={"base_url": "http://127.0.0.1:1/v1", "model": "big", **policy}), TOOLS)


def lossy():
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "the": 1, "lantern": 2}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.add_tokens(["\n", "<", "tool"])
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=8)
    return tokenizer


@pytest.mark.parametrize("make", [lossy, lambda: renderer_for().codec.plain], ids=["lossy", "no control tokens"])
def test_chat_counts_with_a_lone_tokenizer_file(tmp_path, make):
    make().save(str(tmp_path / "tokenizer.json"))
    renderer = renderer_of(tokenizer=str(tmp_path))
    assert 100 <= renderer.codec.count(" the lantern" * 50) <= 150
    result = Message("tool", "the lantern")
    output = renderer.encode_turn(TURN)
    assert output.count(renderer.end_id) == 1
    appended = [*renderer.render(OPENING), *output, *renderer.join(output, [result])]
    assert appended == renderer.render((*OPENING, TURN, result))


def test_chat_counts_with_a_tokenizer_of_the_older_layout(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "word"]))
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer", "model_max_length": 2}')
    assert renderer_of(tokenizer=str(tmp_path)).codec.count("a word a word") == 4


def test_a_hub_id_downloads_no_weights(tmp_path, monkeypatch):
    def download(name, allow_patterns):
        repository = ["tokenizer.json", "merges.txt", "model.safetensors", "pytorch_model.bin", "onnx/model.onnx"]
        taken.extend(file for file in repository if any(fnmatch.fnmatch(file, each) for each in allow_patterns))
        return tmp_path

    taken = []
    lossy().save(str(tmp_path / "tokenizer.json"))
    monkeypatch.setattr(loading, "snapshot_download", download)
    assert renderer_of(model="maker/big").codec.count("the lantern") == 2
    assert taken == ["tokenizer.json", "merges.txt"]


@pytest.mark.parametrize("api", ["chat", "tokens"])
@pytest.mark.parametrize("name", ["gpt-4o", "llama3:8b", "accounts/maker/models/big", "/models/big.gguf"])
def test_a_model_name_that_is_no_tokenizer_asks_for_one(monkeypatch, api, name):
    monkeypatch.setattr(loading, "snapshot_download", lambda *_, **__: pytest.fail("It is no Hub id."))
    with pytest.raises(UserError, match=f"{name}.*Set TOKENIZER_PATH"):
        renderer_of(model=name, api=api)


@pytest.mark.parametrize("content", [None, "{"])
def test_a_folder_without_a_sound_tokenizer_is_named(tmp_path, content):
    if content:
        (tmp_path / "tokenizer.json").write_text(content)
    with pytest.raises(UserError, match=f"Cannot load a tokenizer from {tmp_path}"):
        renderer_of(tokenizer=str(tmp_path))


@pytest.mark.parametrize("tools", [None, (), TOOLS[2:4], copy.deepcopy(TOOLS[:1])])
def test_chat_counts_the_text_of_our_template(tmp_path, tools):
    ours = renderer_for("ours")
    ours.codec.plain.save(str(tmp_path / "tokenizer.json"))
    renderer, messages = renderer_of(tokenizer=str(tmp_path)), (*OPENING, TURN, Message("tool", "é"))
    assert renderer.codec.decode(renderer.render(messages, tools)) == ours.codec.decode(ours.render(messages, tools))
