"""The checkpoints of a folder. Each is written aside and renamed, so a `global_step_N` is whole or absent."""

import json
import logging
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from contextpilot.errors import UserError
from contextpilot.files import read_text, write_text
from contextpilot.locking import locked

logger = logging.getLogger(__name__)

FORMAT = "contextpilot.checkpoint/1"
MANIFEST = "contextpilot.json"
ADAPTER = "adapter"  # Beside the shards of a LoRA run, and in its export.
LATEST = "latest_checkpointed_iteration.txt"
_STAGING = ".saving"


def step_of(checkpoint: Path) -> int | None:
    found = re.fullmatch(r"global_step_(\d+)", checkpoint.name)
    return int(found[1]) if found else None


def checkpoints_in(folder: Path) -> dict[int, Path]:
    """By rising step."""
    found = {step: path for path in folder.glob("global_step_*") if (step := step_of(path)) is not None}
    return dict(sorted(found.items()))


def staged(folder: Path, step: int) -> Path:
    """Where the ranks write a checkpoint until it is published."""
    return folder / _STAGING / f"global_step_{step}"


def publish(folder: Path, step: int, keep: int | None, run: Mapping[str, Any], wandb_run: str | None = None) -> Path:
    """Older checkpoints go only once this one is on the disk, under its name."""
    written, checkpoint = staged(folder, step), folder / f"global_step_{step}"
    files = {str(path.relative_to(written)): path.stat().st_size for path in written.rglob("*") if path.is_file()}
    manifest = {"format": FORMAT, "step": step, "run": run, "files": files}
    write_text(written / MANIFEST, json.dumps(manifest | ({"wandb_run": wandb_run} if wandb_run else {}), indent=2))
    for path in (*written.rglob("*"), written):
        _flush(path)
    if checkpoint.exists():
        _set_aside(checkpoint)
    written.rename(checkpoint)
    write_text(folder / LATEST, str(step))  # For verl's own tools, and its SFT trainer.
    _flush(folder)
    earlier = [path for other, path in checkpoints_in(folder).items() if other <= step]
    for path in earlier[:-keep] if keep else ():
        _set_aside(path)
    shutil.rmtree(folder / _STAGING)
    return checkpoint


def read_manifest(checkpoint: Path) -> dict[str, Any] | None:
    """A checkpoint that plain verl wrote has no manifest."""
    if not (checkpoint / MANIFEST).exists():
        return None
    try:
        manifest = json.loads(read_text(checkpoint / MANIFEST, "the checkpoint's manifest"))
    except json.JSONDecodeError as error:
        raise UserError(f"The checkpoint {checkpoint} is damaged: {MANIFEST} is not JSON.") from error
    if manifest.get("format") != FORMAT:
        raise UserError(f"{checkpoint} has the format {manifest.get('format')}; this version reads {FORMAT}.")
    return dict(manifest)


def check_files(checkpoint: Path, needed: list[Path]) -> None:
    """Refuse a checkpoint that has lost any of these files, or part of one, as an interrupted copy does."""
    sizes = (read_manifest(checkpoint) or {}).get("files", {})
    for path in needed:
        name = str(path.relative_to(checkpoint))
        if not path.is_file():
            raise UserError(f"The checkpoint {checkpoint} is not whole: it has no {name}.")
        if (size := path.stat().st_size) != sizes.get(name, size):
            raise UserError(f"The checkpoint {checkpoint} is not whole: {name} has {size} of {sizes[name]} bytes.")


def shard_files(shards: Path, kind: str) -> list[Path]:
    """Each rank's file of `kind`: model, optim or extra_state."""
    try:
        ranks = json.loads(read_text(shards / "fsdp_config.json", "the checkpoint's"))["world_size"]
    except (json.JSONDecodeError, KeyError) as error:
        raise UserError(f"{shards / 'fsdp_config.json'} is damaged: it names no world_size.") from error
    return [shards / f"{kind}_world_size_{ranks}_rank_{rank}.pt" for rank in range(ranks)]


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    """Keep other runs out of the folder, and clear what a killed one left. The lock ends with the process."""
    with locked(folder, "SAVE_DIR"):
        if (folder / _STAGING).exists():
            logger.info("Removing what an interrupted save left in %s", folder / _STAGING)
            shutil.rmtree(folder / _STAGING)
        yield


def _set_aside(checkpoint: Path) -> None:
    """Deleting takes time, and half a checkpoint must never carry a checkpoint's name."""
    checkpoint.rename(checkpoint.parent / _STAGING / uuid.uuid4().hex)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
