"""The agent settings that an exported model carries in its folder, with the wording files that they name."""

import json
from pathlib import Path
from typing import Any

from contextpilot.errors import UserError
from contextpilot.files import expand_home, read_text, write_text
from contextpilot.settings import Settings
from contextpilot.settings.loading.mistakes import invalid_settings

FILE = "contextpilot_agent.json"
FORMAT = "contextpilot.agent/1"
_SECTIONS = ("agent", "limits", "documents", "template")
_WORDING = ("system_prompt_file", "tool_descriptions_file", "stubs_file")
# The caches depend on the machine, and the tokenizer that is saved with the model holds the template.
_NOT_CARRIED = {"documents": {"cached_documents", "cached_megabytes"}, "template": {"file"}}


def save_carried(settings: Settings, folder: Path) -> None:
    sections = settings.model_dump(mode="json", include=set(_SECTIONS), exclude=_NOT_CARRIED)
    for key in _WORDING:
        source = sections["agent"][key]
        if source:
            sections["agent"][key] = name = f"contextpilot_{key.removesuffix('_file')}{Path(source).suffix}"
            write_text(folder / name, read_text(source, key))
    write_text(folder / FILE, json.dumps({"format": FORMAT, **sections}, indent=2) + "\n")


def carried_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("contextpilot_*"))


def load_carried(model: str) -> dict[str, Any]:
    """Return the sections that a model's folder holds. A Hub id has none, and nor has a model of version 0.1."""
    path = expand_home(model).absolute() / FILE
    if not path.is_file():
        return {}
    try:
        stored = json.loads(read_text(path, "the model's settings"))
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from error
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise UserError(f"{path} is not in the format {FORMAT}, which this version reads.")
    sections = {name: stored.get(name, {}) for name in _SECTIONS}
    problems = invalid_settings(sections, {})
    if problems:
        raise UserError(f"{path} is damaged: {' '.join(problems.values())}")
    # A model may come from anywhere, so it can name no file outside its folder.
    sections["template"].pop("file", None)
    for key in _WORDING:
        if sections["agent"].get(key):
            sections["agent"][key] = str(path.parent / Path(sections["agent"][key]).name)
    return sections
