"""The text layer of a PDF."""

import logging
import threading
from contextlib import closing

import pypdfium2 as pdfium
import pypdfium2.raw as pdfium_c

from contextpilot.errors import UserError
from contextpilot.tasks import limits

logger = logging.getLogger(__name__)

# PDFium is not thread-safe, even on different documents.
_LOCK = threading.Lock()
_LOCKED = (pdfium_c.FPDF_ERR_PASSWORD, pdfium_c.FPDF_ERR_SECURITY)
# PDFium joins a word that was hyphenated at a line's end, and puts one of these where the hyphen stood.
_HYPHEN_MARKS = str.maketrans("", "", "\x02\ufffe")
_NAMED_PAGES = 10


def pdf_text(content: bytes, named: str) -> str:
    try:
        with _LOCK, pdfium.PdfDocument(content) as pdf:
            pages, pictures = _pages(pdf, named)
    except pdfium.PdfiumError as error:
        if error.err_code in _LOCKED:
            raise UserError(f"Cannot read {named}: the PDF is encrypted. Save a copy with no password.") from error
        raise UserError(f"Cannot read {named}: it is damaged, cut off or not a PDF.") from error
    if not pages:
        raise UserError(f"Cannot read {named}: the PDF has no text, so it is probably a scan. Run OCR on it first.")
    if pictures:
        listed = ", ".join(map(str, pictures[:_NAMED_PAGES])) + (", ..." if len(pictures) > _NAMED_PAGES else "")
        logger.warning("Pages of %s that hold only pictures are left out (%d): %s.", named, len(pictures), listed)
    return "\n\n".join(pages)


def _pages(pdf: pdfium.PdfDocument, named: str) -> tuple[list[str], list[int]]:
    """The texts of the pages that have any, and the numbers of those with only pictures."""
    texts, pictures, chars = [], [], 0
    for index in range(len(pdf)):
        with closing(pdf[index]) as page:
            if text := page.get_textpage().get_text_bounded().translate(_HYPHEN_MARKS).strip():
                texts.append(text)
                chars += len(text)
                limits.check_length(chars, f"The text of {named}")
            elif any(page.get_objects([pdfium_c.FPDF_PAGEOBJ_IMAGE])):
                pictures.append(index + 1)
    return texts, pictures
