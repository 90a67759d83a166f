"""The text layer of a PDF."""

import logging
import re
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
_HYPHEN_MARKS = "\x02\ufffe"
_BROKEN_WORD = re.compile(rf"(?<![\w-])([\w-]*+)[{_HYPHEN_MARKS}]([\w-]*+)")
_COMPOUND_STARTS = {
    "self",
    "well",
    "half",
    "twenty",
    "thirty",
    "forty",
    "fifty",
    "sixty",
    "seventy",
    "eighty",
    "ninety",
}
_NAMED_PAGES = 10


def pdf_text(content: bytes, named: str) -> tuple[str, str]:
    """Return the text, and the literal text, in which every word that breaks at a line's end is fused."""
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
    marked = "\n\n".join(pages)
    unbroken = set(re.findall(r"\w+(?:-\w+)*", _BROKEN_WORD.sub(" ", marked).casefold()))
    text = _BROKEN_WORD.sub(lambda word: _rejoin(word[1], word[2], unbroken), marked)
    unmark = str.maketrans("", "", _HYPHEN_MARKS)
    return text.translate(unmark), marked.translate(unmark)


def _rejoin(start: str, end: str, unbroken: set[str]) -> str:
    """Join the halves of a word, keeping the hyphen of a compound. `unbroken` has the document's other words."""
    fused, compound = start + end, f"{start}-{end}"
    if not start or not end or fused.casefold() in unbroken:
        return fused
    is_name = end[0].isupper() and not (start.isupper() and end.isupper())
    has_number = start[-1].isdigit() or end[0].isdigit()
    are_words = {start.casefold(), end.casefold()} <= unbroken and min(len(start), len(end)) > 3
    is_compound = compound.casefold() in unbroken or "-" in fused or is_name or has_number or are_words
    return compound if is_compound or start.casefold() in _COMPOUND_STARTS else fused


def _pages(pdf: pdfium.PdfDocument, named: str) -> tuple[list[str], list[int]]:
    """The texts of the pages that have any, and the numbers of those with only pictures."""
    texts, pictures, chars = [], [], 0
    for index in range(len(pdf)):
        with closing(pdf[index]) as page:
            text = page.get_textpage().get_text_bounded().strip()
            if text.strip(_HYPHEN_MARKS):
                texts.append(text)
                chars += len(text)
                limits.check_length(chars, f"The text of {named}")
            elif any(page.get_objects([pdfium_c.FPDF_PAGEOBJ_IMAGE])):
                pictures.append(index + 1)
    return texts, pictures
