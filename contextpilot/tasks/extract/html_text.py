"""The text of an HTML page, with its headings, list items and table rows marked as in Markdown."""

import codecs
import re
from collections.abc import Callable

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from contextpilot.errors import UserError
from contextpilot.files import decode
from contextpilot.tasks import limits

# Browsers read these names as the larger character sets. lxml does not, and garbles or cuts such a page.
_SUPERSETS = {"iso8859-1": "cp1252", "ascii": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932"}
_UNSEEN = "script, style, template, title, iframe, noembed, noframes, [hidden]"
_PAGE_PARTS = "table, pre, h1, h2, h3"
_MARKS = {"li": "- "} | {f"h{level}": "#" * level + " " for level in range(1, 7)}
_PARAGRAPHS = "p h1 h2 h3 h4 h5 h6 pre blockquote table ul ol dl hr section article figure"
_LINES = "div li tr dt dd caption figcaption header footer main nav aside address form details summary option center"
# Breaks stand as control characters until the end, when each run of them becomes its widest.
# A no-break space stands for a space that must stay.
_LINE, _PARAGRAPH, _BR = "\x1d", "\x1e", "\x1f"
_ROW = "\x1c"
"""Stands at both ends of a table's row that is to stay on one line."""
_BREAKS = dict.fromkeys(_PARAGRAPHS.split(), _PARAGRAPH) | dict.fromkeys(_LINES.split(), _LINE)
_GAP = f" {_LINE}{_PARAGRAPH}{_BR}"
_BREAK_IN_ROW = re.compile(f"[ \xa0]?[{_LINE}{_PARAGRAPH}{_BR}][{_GAP}]*")
# markdownify recurses, so what lies deeper is flattened first.
_DEEPEST = 150


def html_text(content: bytes, named: str) -> tuple[str, str]:
    """Return the text, and the literal text, in which a paragraph within a cell breaks the table's row."""
    page = _Page(_decode(content, named), named)
    for element in page.select(_UNSEEN):
        element.extract()
    for element in page.deepest:
        element.string = element.get_text(" ")
    marked = _Converter(wrap=True).convert_soup(page)
    text = re.sub(f"{_ROW}[^{_ROW}]*{_ROW}", lambda row: _BREAK_IN_ROW.sub(" ", row[0]), marked)
    return _spaced(text), _spaced(marked)


def _spaced(marked: str) -> str:
    text = marked.replace(_ROW, "")
    return re.sub(f"[{_GAP}]+", _widest, text).replace("\xa0", " ").strip()


def _widest(gap: re.Match[str]) -> str:
    breaks = gap[0].replace(" ", "")
    return "\n\n" if _PARAGRAPH in breaks or _BR in breaks[1:] else "\n" if breaks else " "


def _decode(content: bytes, named: str) -> str:
    """Decode as Unicode, or else as the page declares: one that was saved again keeps its old declaration."""
    try:
        return decode(content, named)
    except UserError:
        declared = EncodingDetector.find_declared_encoding(content[:8192], is_html=True, search_entire_document=True)
        if not declared:
            raise
    try:
        return decode(content, named, _SUPERSETS.get(codecs.lookup(declared).name, declared))
    except (LookupError, ValueError) as error:
        raise UserError(f"Cannot read {named}: its encoding {declared!r} is unknown. Save it as UTF-8.") from error


class _Page(BeautifulSoup):
    def __init__(self, markup: str, named: str) -> None:
        self.deepest: list[Tag] = []
        self._too_deep = f"Cannot read {named}: it is nested deeper than the limit of {limits.HTML_DEPTH:,} elements."
        # The comment keeps Beautiful Soup from warning that a page looks like XML or a file's name.
        super().__init__(f"<!---->{markup}", "lxml", huge_tree=True)

    def pushTag(self, tag: Tag) -> None:
        if len(self.tagStack) > limits.HTML_DEPTH:
            raise UserError(self._too_deep)
        if len(self.tagStack) == _DEEPEST:
            self.deepest.append(tag)
        super().pushTag(tag)


class _Converter(MarkdownConverter):
    """Writes no links, emphasis or escapes: they cost tokens, and split the phrases that an agent quotes."""

    def escape(self, text: str, parent_tags: set[str]) -> str:
        return text.replace("\xa0", " ")

    def get_conv_fn(self, tag_name: str) -> Callable[..., str]:
        return self._convert

    def _convert(self, element: Tag, text: str, parent_tags: set[str]) -> str:
        name, start = element.name, len(text) - len(text.lstrip(_GAP))
        if name == "br":
            return _BR
        if name == "sup":
            return f"^{text}"  # Or 10<sup>3</sup> would read 103.
        if name == "img":
            alt = str(element.get("alt", "")).strip()
            return f" [{alt}] " if alt else ""
        if name in ("td", "th") and element.find_previous_sibling(["td", "th"]):
            return " |\xa0" + text.lstrip(" ")
        # A table that lays out a whole page has one cell to a row, or headings and tables within its cells.
        if name == "tr" and len(element.select(":scope > td, :scope > th")) > 1 and not element.select_one(_PAGE_PARTS):
            text = _ROW + text + _ROW
        if name == "pre":
            text = text.replace(" ", "\xa0")
        if name in _MARKS and text[start:]:
            text = text[:start] + _MARKS[name] + text[start:]
        return _BREAKS.get(name, "") + text + _BREAKS.get(name, "")
