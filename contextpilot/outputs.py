"""The rule for every file that a command writes: it replaces its own earlier output, and sets anything else aside."""

import logging
import os
from collections.abc import Callable
from itertools import count
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.files import replacing

logger = logging.getLogger(__name__)


def replace_output(path: Path, text: str, is_earlier_output: Callable[[Path], bool]) -> None:
    """Write the whole file or none of it. A user's file of that name is set aside."""
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(text.encode())
            make_room(path, is_earlier_output)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def make_room(path: Path, is_earlier_output: Callable[[Path], bool]) -> None:
    """Set aside whatever is at `path`, unless the command wrote it. Call this just before the new output lands."""
    if os.path.lexists(path) and not is_earlier_output(path):
        logger.warning("%s is not an earlier output of this command, so it is kept as %s.", path, set_aside(path))


def set_aside(path: Path) -> Path:
    """Rename a file or folder to the first free name of the form `NAME.backup-N`, and return that."""
    backups = (path.with_name(f"{path.name}.backup-{number}") for number in count(1))
    backup = next(name for name in backups if not os.path.lexists(name))
    try:
        path.rename(backup)
    except OSError as error:
        raise UserError(f"{path} is in the way, and cannot be renamed: {error.strerror}.") from error
    return backup
