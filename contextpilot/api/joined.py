"""The files of a question as one document, and the way back from a chunk to its file and lines."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from contextpilot.api.results import Passage
from contextpilot.documents.chunks import Chunk
from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.tasks.extract.documents import SUFFIXES, read_document
from contextpilot.tasks.limits import check_length
from contextpilot.tasks.sources import printable

UNNAMED = "document.txt"


@dataclass(frozen=True)
class _File:
    name: str
    start: int
    end: int


@dataclass(frozen=True)
class JoinedFiles:
    name: str
    text: str
    files: Sequence[_File]

    def passages(self, chunks: Sequence[Chunk], chunk_id: int) -> Iterator[Passage]:
        """Yield a chunk's part in each file that it reaches into."""
        chunk_start = sum(len(chunk.content) for chunk in chunks[:chunk_id])
        chunk_end = chunk_start + len(chunks[chunk_id].content)
        for file in self.files:
            start = max(chunk_start, file.start)
            part = self.text[start : min(chunk_end, file.end)]
            if part.strip():
                first_line = 1 + self.text.count("\n", file.start, start + len(part) - len(part.lstrip()))
                yield Passage(file.name, first_line, first_line + part.strip().count("\n"), chunk_id, part.strip())


def of_text(text: str) -> JoinedFiles:
    return JoinedFiles(UNNAMED, text, [_File(UNNAMED, 0, len(text))])


def of_paths(paths: Sequence[str | os.PathLike[str]]) -> JoinedFiles:
    """Read files and folders. Where there are several files, each comes under its name as a heading."""
    found = list(dict.fromkeys(file for path in paths for file in _files_at(expand_home(path))))
    if len(found) == 1:
        text = read_document(found[0])
        return JoinedFiles(printable(found[0].name), text, [_File(printable(str(found[0])), 0, len(text))])
    pieces, files, length = [], [], 0
    for path in found:
        heading, text = f"# {' '.join(printable(path.name).split())}\n\n", read_document(path)
        files.append(_File(printable(str(path)), length + len(heading), length + len(heading) + len(text)))
        pieces.append(f"{heading}{text}\n\n")
        length += len(pieces[-1])
        check_length(length, "The text of the files together")
    return JoinedFiles(f"{len(files)} files", "".join(pieces), files)


def _files_at(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    named = [file for file in sorted(path.rglob("*")) if file.suffix.lower() in SUFFIXES and file.is_file()]
    files = [file for file in named if not any(part.startswith(".") for part in file.relative_to(path).parts)]
    if not files:
        raise UserError(f"The folder {path} has no document: no file's name ends in {', '.join(SUFFIXES)}.")
    return files
