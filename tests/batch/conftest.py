import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tests.batch.rig import PASSES, Rig, Script, with_passes, write_tasks
from tests.support.openai_server import OpenAIServer


@pytest.fixture(scope="session")
def byte_tokenizer_folder(tmp_path_factory):
    """It loads far faster than a real one."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: number for number, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    folder = tmp_path_factory.mktemp("tokenizer")
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>").save_pretrained(folder)
    return folder


@pytest.fixture
def rig(byte_tokenizer_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_tasks(with_passes(PASSES))
    with OpenAIServer(script := Script()) as server:
        policy = {"POLICY_BASE_URL": server.url, "POLICY_MODEL": server.model, "TOKENIZER_PATH": byte_tokenizer_folder}
        yield Rig(script, server, policy | {"TRAIN_INDEX": "tasks.jsonl", "RESULTS_DIR": "results"}, capsys)
