"""The paths of a run: made absolute, and its folders tried for writing."""

from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from contextpilot.checklist import FAILED, Checklist
from contextpilot.files import check_writable, expand_home, make_folder
from contextpilot.settings.loading.compose import as_literal

SAVE_DIR, MONITOR_DIR, DOCUMENT_DIR = "trainer.default_local_dir", "paths.monitor_dir", "data.document_dir"
_VALIDATION_DIR = "trainer.validation_data_dir"
_FOLDERS = {
    SAVE_DIR: "the checkpoint folder (SAVE_DIR)",
    MONITOR_DIR: "the monitor folder (MONITOR_DIR)",
    _VALIDATION_DIR: "the validation folder",
    DOCUMENT_DIR: "the document folder",
}
_FILES = (
    *(f"contextpilot.agent.{name}_file" for name in ("system_prompt", "tool_descriptions", "stubs")),
    "contextpilot.template.file",
    "contextpilot.judge.prompt_file",
    "contextpilot.compression.prompt_file",
    "contextpilot.search.ca_cert",
)


def settle_paths(config: DictConfig) -> None:
    """Make every path that a worker opens absolute."""
    keys, compression = [*_FOLDERS, *_FILES], config.contextpilot.compression
    # Any other model is named as the Hub or a server knows it.
    if compression.backend == "llmlingua" and compression.model and _absolute(compression.model).is_dir():
        keys.append("contextpilot.compression.model")
    for key in keys:
        if value := OmegaConf.select(config, key):
            OmegaConf.update(config, key, as_literal(str(_absolute(value))))


def check_folders(checks: Checklist, config: DictConfig) -> None:
    """Try a write in each folder, leaving nothing behind. A folder inside one that failed is not listed."""
    refused: list[Path] = []
    for key, what in _FOLDERS.items():
        if not (value := OmegaConf.select(config, key)):
            if key != _VALIDATION_DIR and not (key == DOCUMENT_DIR and not checks.valid(SAVE_DIR)):
                checks.refuse(key, f"{key}, {what}, must be set.")
        elif any(map(Path(value).is_relative_to, refused)):
            checks.refuse(key)
        elif checks.run(f"writing to {what}", check_writable, Path(value), what) is FAILED:
            checks.refuse(key)
            refused.append(Path(value))


def make_folders(config: DictConfig) -> None:
    for key, what in _FOLDERS.items():
        if value := OmegaConf.select(config, key):
            make_folder(Path(value), what)


def _absolute(value: object) -> Path:
    return expand_home(str(value)).absolute()
