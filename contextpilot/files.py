"""Where the shipped configs lie, and reads and writes that fail clearly."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from json import detect_encoding
from pathlib import Path

from contextpilot.errors import UserError

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries the configs inside the package; a checkout keeps them beside it.
CONFIG_DIR = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
NOT_TEXT = "it is not UTF-8, UTF-16 or UTF-32 text"
encoding_of = detect_encoding
"""Tells those three apart by a file's first four bytes, whether or not the file is JSON."""


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expand a leading `~` as a shell does: `~data/t.jsonl` stays as it is if there is no user `data`."""
    return Path(os.path.expanduser(path))


def decode(content: bytes, named: str, encoding: str | None = None) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, or a known `encoding`. Anything else is a UserError about `named`."""
    try:
        return content.decode(encoding or encoding_of(content))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        # The error holds the file's content, which may have keys in it.
        raise UserError(f"Cannot read {named}: {NOT_TEXT} (line {line}). Save it as UTF-8.") from None


def read_text(path: str | Path, what: str, encoding: str | None = None) -> str:
    """Read a user's text file, with its line ends as they are. `what` names it in the error."""
    try:
        return decode(expand_home(path).read_bytes(), f"{what} {path}", encoding)
    except OSError as error:
        raise UserError(f"Cannot read {what} {path}: {error.strerror}.") from error


def read_lines(path: str | Path, what: str) -> list[str]:
    """Read the lines of a small file that people edit, without their ends."""
    text = read_text(path, what)
    if "\0" in text:
        raise UserError(f"Cannot read {what} {path}: {NOT_TEXT} (it has null bytes). Save it as UTF-8.")
    return [without_mark(line) for line in unix_line_ends(text).split("\n")]


def without_mark(line: str) -> str:
    """Drop the byte-order mark that a line starts with where two files were joined."""
    return line.lstrip("\ufeff")


def unix_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def make_folder(path: Path, what: str) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot create {what} {path}: {error.strerror}.") from error
    if not os.access(path, os.W_OK):
        raise UserError(f"Cannot write to {what} {path}.")


def check_writable(folder: Path, what: str) -> None:
    """Check that `folder` can be written to or created, and leave nothing behind."""
    folder = folder.absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        # A real write, since permissions tell nothing of a full disk or of a network disk's own rules.
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"?")
    except OSError as error:
        action = "write to" if nearest == folder else "create"
        raise UserError(f"Cannot {action} {what} {folder}: {error.strerror}.") from error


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
