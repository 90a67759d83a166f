"""What a reader of an experiment's trees needs and the trees do not hold: the thresholds and the tokenizer."""

import hashlib
import json
from pathlib import Path
from typing import Literal, Self
from urllib.parse import quote

from pydantic import Field, ValidationError
from tokenizers import Tokenizer

from contextpilot.errors import UserError
from contextpilot.outputs import replace_output
from contextpilot.rollout.tree import Record
from contextpilot.settings import Settings

FOLDER = "experiments"


class RunMetadata(Record):
    format: Literal["contextpilot.experiment/1"] = "contextpilot.experiment/1"
    experiment: str
    tokenizer: str = Field(pattern=r"^[0-9a-f]+\.tokenizer$")
    """A file beside this one, named by its content, so that experiments share it."""
    cleanup_tokens: int
    stop_tokens: int
    branching: str
    credit: str
    validation_dir: str | None = None
    """Set if the validation trees are not in their usual folder."""

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise UserError(f"{path} is damaged: {error.errors()[0]['msg']}.") from error


def metadata_path(monitor: Path, experiment: str) -> Path:
    return monitor / FOLDER / f"{quote(experiment, safe='', errors='surrogatepass')}.json"


def write_metadata(
    monitor: Path, experiment: str, settings: Settings, tokenizer: Tokenizer, validation_dir: str | None = None
) -> None:
    """Record an experiment's metadata and tokenizer in its monitor folder."""
    spec = tokenizer.to_str()
    elsewhere = validation_dir and Path(validation_dir) != monitor / "validation_data"
    metadata = RunMetadata(
        experiment=experiment,
        tokenizer=f"{hashlib.sha256(spec.encode()).hexdigest()[:16]}.tokenizer",
        cleanup_tokens=settings.limits.cleanup_tokens,
        stop_tokens=settings.limits.stop_tokens,
        branching=settings.rollout.branching,
        credit=settings.rollout.credit,
        validation_dir=validation_dir if elsewhere else None,
    )
    replace_output(monitor / FOLDER / metadata.tokenizer, spec, is_earlier_output=lambda path: True)
    record = json.dumps(metadata.model_dump(exclude_none=True), indent=2) + "\n"
    replace_output(metadata_path(monitor, experiment), record, _is_metadata)


def _is_metadata(path: Path) -> bool:
    return path.is_file() and b'"format": "contextpilot.experiment/' in path.read_bytes()
