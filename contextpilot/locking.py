"""One run at a time in a folder."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from contextpilot.errors import UserError

logger = logging.getLogger(__name__)

LOCK = ".lock"


@contextmanager
def locked(folder: Path, variable: str) -> Iterator[None]:
    """Hold the folder's lock, which ends with the process. `variable` is how the user names another folder."""
    try:
        lock = (folder / LOCK).open("a")  # Not "w": a file of that name may be the user's.
    except OSError as error:
        raise UserError(f"Cannot open {folder / LOCK}: {error.strerror}. Set another {variable}.") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UserError(f"Another run is using {folder}. Stop it, or set another {variable}.") from error
        except OSError as error:
            logger.warning("%s cannot be locked (%s): keep other runs out of it yourself.", folder, error.strerror)
        yield
