"""Read a task file into tasks that are small enough to pass around."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.files import expand_home, make_folder, write_text
from contextpilot.tasks.layouts.registry import Columns
from contextpilot.tasks.parsing import parse_rows
from contextpilot.tasks.task import Task


def stream_tasks(
    path: str | Path, document_dir: Path, *, store: bool = True, columns: Columns | None = None
) -> Iterator[Task]:
    """Yield the tasks of the good rows, then raise a UserError if any are bad.

    `path` is a file, a folder of shards or a glob. `columns` names the columns of a table in no known layout.
    Documents with no plain file are stored under `document_dir`, each once. Without `store`, nothing is written.
    """
    path, folder = expand_home(path), expand_home(document_dir).resolve()
    stored: set[Path] = set()
    for row in parse_rows(path, columns=columns):
        content = row.content
        if content.path and content.verbatim:
            text_file = content.path.resolve()
        else:
            # The text of a PDF or a page is stored too, so that no worker extracts it again.
            text_file = folder / f"{content.digest}.txt"
            if store and text_file not in stored:
                _store(content.text(), text_file)
                stored.add(text_file)
        yield replace(row.task, document=replace(row.task.document, path=text_file))


def _store(text: str, path: Path) -> None:
    try:
        if not path.is_file() or path.read_bytes() != text.encode():
            make_folder(path.parent, "the document folder")
            write_text(path, text)
    except OSError as error:
        raise UserError(f"Cannot store a document as {path}: {error.strerror}.") from error
