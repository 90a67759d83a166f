"""Read a task file into tasks that are small enough to pass around."""

from collections.abc import Iterator
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.files import make_folder, write_text
from contextpilot.tasks.layout import Content, parse_rows
from contextpilot.tasks.rows import read_rows
from contextpilot.tasks.task import DocumentRef, Task

# The agent sees this name, so it must not depend on the file or the row.
_INLINE_NAME = "document.txt"
_BOM = "\ufeff"


def read_tasks(path: str | Path, document_dir: Path) -> list[Task]:
    """One task for each row, in order. Inline documents are stored under `document_dir`, each once."""
    return list(stream_tasks(path, document_dir))


def stream_tasks(path: str | Path, document_dir: Path, *, store: bool = True) -> Iterator[Task]:
    """The tasks of the good rows, then a UserError if any are bad. Without `store`, nothing is written."""
    path, folder = Path(path).expanduser(), document_dir.expanduser().resolve()
    inline: dict[str, DocumentRef] = {}
    for row in parse_rows(read_rows(path), path):
        content = row.document
        if content.path is not None:
            ref = DocumentRef(content.path.name, content.path.resolve(), content.digest)
        elif content.digest in inline:
            ref = inline[content.digest]
        else:
            ref = inline[content.digest] = DocumentRef(_INLINE_NAME, folder / f"{content.digest}.txt", content.digest)
            if store:
                _store(content, ref.path)
        yield Task(row.id, row.question, ref, row.answer, row.source, f"{path.name}, row {row.number}")


def _store(content: Content, path: Path) -> None:
    # Reading drops one leading BOM, so a text that starts with one needs a second.
    text = _BOM + content.text if content.text.startswith(_BOM) else content.text
    try:
        if not path.is_file() or path.read_bytes() != text.encode():
            make_folder(path.parent, "the document folder")
            write_text(path, text)
    except OSError as error:
        raise UserError(f"Cannot store a document as {path}: {error.strerror}.") from error
