import pytest
from peft import LoraConfig

from contextpilot.errors import UserError
from contextpilot.identity import STARTING_MODEL
from contextpilot.serving.model import weights_digest
from contextpilot.training.checkpoints.lora import base_model_of


def test_an_adapter_is_merged_only_into_the_model_that_it_was_trained_on(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_text("the first warm start")
    LoraConfig(base_model_name_or_path=str(tmp_path)).save_pretrained(tmp_path / "actor" / "adapter")
    manifest = {"run": {STARTING_MODEL: weights_digest(tmp_path)}}
    assert base_model_of(tmp_path / "actor", manifest) == tmp_path
    (tmp_path / "model.safetensors").write_text("a later one")
    with pytest.raises(UserError, match="the model that it was trained on is not in"):
        base_model_of(tmp_path / "actor", manifest)
