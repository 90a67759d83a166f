import os

import pytest
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from tests.training.preflight.workable import Launched, write_tasks


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.save_pretrained(folder)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        max_position_embeddings=40960,
        hidden_size=24,
        intermediate_size=4,
        num_hidden_layers=1,
        num_attention_heads=12,
        num_key_value_heads=6,
        tie_word_embeddings=True,
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder


@pytest.fixture
def workable_run(model, tmp_path, monkeypatch, private_environment):
    """A run that passes its quick checks raises Launched, before it would load verl."""

    def launch(*_, **__):
        raise Launched

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("contextpilot.training.rl.prepare_process", launch)
    monkeypatch.setattr("contextpilot.training.sft.run.prepare_process", launch)
    write_tasks()
    os.environ.update(MODEL_PATH=str(model), TRAIN_FILE="tasks.jsonl", VAL_FILE="tasks.jsonl", TRAIN_BATCH_SIZE="2")
