"""Read a task file into tasks that are small enough to pass around."""

from collections.abc import Iterator
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.files import expand_home, make_folder, write_text
from contextpilot.tasks.contents import Content
from contextpilot.tasks.parsing import ParsedRow, parse_rows
from contextpilot.tasks.task import DocumentRef, Task

# The agent sees this name, so it must not depend on the file or the row.
_INLINE_NAME = "document.txt"
_BOM = "\ufeff"


def stream_tasks(path: str | Path, document_dir: Path, *, store: bool = True) -> Iterator[Task]:
    """The tasks of the good rows, then a UserError if any are bad. Without `store`, nothing is written."""
    path, folder = expand_home(path), expand_home(document_dir).resolve()
    refs: dict[tuple[Path | None, str], DocumentRef] = {}
    for row in parse_rows(path):
        content = row.document
        if (key := (content.path, content.digest)) not in refs:
            refs[key] = _reference(content, folder, store)
        yield as_task(row, path, refs[key])


def as_task(row: ParsedRow, path: Path, document: DocumentRef) -> Task:
    origin = f"{path.name}, row {row.number}"
    return Task(row.id, row.question, document, row.answer, row.source, origin, row.category, row.rubric)


def _reference(content: Content, folder: Path, store: bool) -> DocumentRef:
    name = content.path.name if content.path else _INLINE_NAME
    if content.path and content.verbatim:
        return DocumentRef(name, content.path.resolve(), content.digest)
    # The text of a PDF or a page is stored too, so that no worker extracts it again.
    ref = DocumentRef(name, folder / f"{content.digest}.txt", content.digest)
    if store:
        _store(content.text(), ref.path)
    return ref


def _store(text: str, path: Path) -> None:
    # Reading drops one leading BOM, so a text that starts with one needs a second.
    text = _BOM + text if text.startswith(_BOM) else text
    try:
        if not path.is_file() or path.read_bytes() != text.encode():
            make_folder(path.parent, "the document folder")
            write_text(path, text)
    except OSError as error:
        raise UserError(f"Cannot store a document as {path}: {error.strerror}.") from error
