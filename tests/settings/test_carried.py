"""The settings that an exported model carries, as each command resolves them."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

from contextpilot.cli.main import main
from contextpilot.settings import Settings
from contextpilot.settings.loading.carried import FILE, load_carried, save_carried

COMMANDS = [["ask", "text.txt", "Who?"], ["eval"], ["filter"], ["train"], ["train", "recipe=quickstart"]]


@pytest.fixture
def resolve(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("prompt.txt").write_text("Read ${carefully}.")
    agent = {"tools": ["plan", "finish"], "gating": False, "system_prompt_file": "prompt.txt"}
    sections = {"limits": {"turns": 7}, "documents": {"chunk_tokens": 77}, "template": {"arguments": {"x": "${y}"}}}
    save_carried(Settings(agent=agent, **sections), Path("trained"))
    Path("prompt.txt").unlink()
    os.environ["MODEL_PATH"] = shutil.move("trained", "moved")

    def resolve(*arguments):
        code = main([*arguments, "--cfg", "job", "--resolve"])
        out, err = capsys.readouterr()
        return err if code else yaml.safe_load(out)["contextpilot"]

    return resolve


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_the_model_beats_the_defaults_and_loses_to_the_user(resolve, command):
    settings = resolve(*command)
    assert (settings["agent"]["tools"], settings["agent"]["gating"]) == (["plan", "finish"], False)
    assert (settings["limits"]["turns"], settings["template"]["arguments"]) == (7, {"x": "${y}"})
    assert Path(settings["agent"]["system_prompt_file"]).read_text() == "Read ${carefully}."
    os.environ["CONTEXTPILOT_CHUNK_TOKENS"] = "55"
    settings = resolve(*command, "contextpilot.agent.gating=true")
    assert (settings["agent"]["gating"], settings["documents"]["chunk_tokens"]) == (True, 55)
    assert settings["limits"]["turns"] == 7


def test_a_preset_that_the_user_names_wins_and_default_drops_the_models_settings(resolve):
    assert resolve("eval", "agent=tiny")["documents"]["chunk_tokens"] == 24
    plain = resolve("eval", "agent=default")
    Path("moved", FILE).unlink()
    assert resolve("eval") == plain and plain["agent"]["gating"]


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"format": "contextpilot.agent/2"}', '{"format": "contextpilot.agent/1", "limits": 3}']
)
def test_a_damaged_file_is_named(resolve, text):
    Path("moved", FILE).write_text(text)
    assert FILE in resolve("eval")


def test_a_model_can_name_no_file_outside_its_folder(resolve):
    stored = json.loads(Path("moved", FILE).read_text())
    stored["agent"]["system_prompt_file"] = stored["template"]["file"] = "../private.txt"
    Path("moved", FILE).write_text(json.dumps(stored))
    carried = load_carried("moved")
    assert carried["agent"]["system_prompt_file"] == str(Path("moved/private.txt").absolute())
    assert "file" not in carried["template"]
