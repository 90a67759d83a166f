"""Read a task file into tasks that are small enough to pass around."""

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
    path = Path(path).expanduser()
    stored: dict[str, DocumentRef] = {}
    tasks = []
    for row in parse_rows(read_rows(path), path):
        content = row.document
        if content.path is not None:
            ref = DocumentRef(content.path.name, content.path.resolve(), content.digest)
        elif content.digest in stored:
            ref = stored[content.digest]
        else:
            ref = stored[content.digest] = _store(content, document_dir.expanduser().resolve())
        tasks.append(Task(row.id, row.question, ref, row.answer, row.source, f"{path.name}, row {row.number}"))
    return tasks


def _store(content: Content, folder: Path) -> DocumentRef:
    path = folder / f"{content.digest}.txt"
    # Reading drops one leading BOM, so a text that starts with one needs a second.
    text = _BOM + content.text if content.text.startswith(_BOM) else content.text
    try:
        if not path.is_file() or path.read_bytes() != text.encode():
            make_folder(folder, "the document folder")
            write_text(path, text)
    except OSError as error:
        raise UserError(f"Cannot store a document as {path}: {error.strerror}.") from error
    return DocumentRef(_INLINE_NAME, path, content.digest)
