"""Where the shipped configs lie, and reads and writes that fail clearly."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from contextpilot.errors import UserError

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries the configs inside the package; a checkout keeps them beside it.
CONFIG_DIR = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def read_text(path: str | Path, what: str) -> str:
    """Read a user's UTF-8 file, with its line ends as they are. `what` names it in the error."""
    try:
        return Path(path).expanduser().read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {what} {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"Cannot read {what} {path}: it is not UTF-8 text (byte {error.start}).") from error


def make_folder(path: Path, what: str) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot create {what} {path}: {error.strerror}.") from error
    if not os.access(path, os.W_OK):
        raise UserError(f"Cannot write to {what} {path}.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success, so that a reader sees the whole file or none."""
    make_folder(path.parent, "the folder")
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())
