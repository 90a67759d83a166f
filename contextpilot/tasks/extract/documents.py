"""The text of a document file: plain text, Markdown, HTML or PDF."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.files import decode, encoding_of, expand_home, unix_line_ends
from contextpilot.tasks import limits

TEXT_SUFFIXES = (".txt", ".md", ".markdown")
HTML_SUFFIXES = (".html", ".htm", ".xhtml")
SUFFIXES = (*TEXT_SUFFIXES, *HTML_SUFFIXES, ".pdf")

_START_BYTES = 8192
_HTML_START = re.compile(r"\s*<(!doctype\s+html|html)\b", re.IGNORECASE)
_FORMATS = "Give text, Markdown, HTML or PDF."
_SIGNATURES = {
    b"PK\x03\x04": "a zip archive, as Word, Excel and EPUB files are",
    b"\xd0\xcf\x11\xe0": "an old Office file",
    b"{\\rtf": "RTF",
    b"\x1f\x8b": "compressed with gzip",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
}


@dataclass(frozen=True)
class Extracted:
    text: str
    verbatim: bool
    """Whether `files.read_text` gives the same text, so that it needs no stored copy."""
    literal_text: str
    """The text without repairs to its layout, such as a PDF's hyphens. Derived ids rest on it."""
    file_digest: str


def read_document(path: str | Path) -> str:
    """Return the file's text, with Unix line ends. A file that gives no text is a UserError."""
    return load_document(expand_home(path)).text


def load_document(path: Path) -> Extracted:
    named, suffix = f"the document {path}", path.suffix.lower()
    content, plain = _content(path, named), None
    start = content[:_START_BYTES]
    opening = start.decode(encoding_of(start), "ignore")
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            raise UserError(f"Cannot read {named}: it is {kind}. {_FORMATS}")
    # The readers are imported here because most runs need neither.
    if start.startswith(b"%PDF-") or (suffix == ".pdf" and content):
        from contextpilot.tasks.extract.pdf_text import pdf_text

        text, literal = pdf_text(content, named)
    elif "\0" in opening:
        raise UserError(f"Cannot read {named}: it has null bytes, so it is a binary file. {_FORMATS}")
    elif suffix in HTML_SUFFIXES or (suffix not in TEXT_SUFFIXES and _HTML_START.match(opening)):
        from contextpilot.tasks.extract.html_text import html_text

        text, literal = html_text(content, named)
    else:
        text = literal = plain = decode(content, named)
    text = unix_line_ends(text)
    limits.check_length(len(text), f"The document {path}")
    if not text.strip():
        raise UserError(f"The document {path} {'has no text' if content.strip() and plain is None else 'is empty'}.")
    return Extracted(text, text == plain, unix_line_ends(literal), hashlib.sha256(content).hexdigest())


def _content(path: Path, named: str) -> bytes:
    most = limits.DOCUMENT_FILE_BYTES
    try:
        with path.open("rb") as file:
            # A pipe states no size.
            size = os.fstat(file.fileno()).st_size
            if size <= most and len(content := file.read(size or most + 1)) <= most:
                return content
    except OSError as error:
        raise UserError(f"Cannot read {named}: {error.strerror}.") from error
    except UnicodeEncodeError as error:
        raise UserError(f"Cannot read {named}: this locale cannot spell its name. Set PYTHONUTF8=1.") from error
    raise UserError(f"Cannot read {named}: it is larger than the limit of {most:,} bytes. Split it.")
