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
    """The lock ends with the process, however that ends. `variable` is how the user names another folder."""
    with (folder / LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UserError(f"Another run is using {folder}. Stop it, or set another {variable}.") from error
        except OSError as error:
            logger.warning("%s cannot be locked (%s): keep other runs out of it yourself.", folder, error.strerror)
        yield
