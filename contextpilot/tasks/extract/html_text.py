"""The text of an HTML page, with its headings, lists and table rows marked as in Markdown.

The converters that were tried drop, without a word, whatever lies below some hundred unclosed tags.
"""

import codecs
import re
from collections.abc import Mapping

from lxml import etree

from contextpilot.errors import UserError
from contextpilot.files import decode
from contextpilot.tasks import limits

_CHARSET = re.compile(rb"""<(?:meta[^<>]{0,200}charset|\?xml[^<>]{0,200}encoding)\s*=\s*["']?([\w-]+)""", re.I)
_CHARSET_BYTES = 8192
# Browsers read these names as the larger character sets.
_SUPERSETS = {"iso8859-1": "cp1252", "ascii": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932"}
_FEED_CHARS = 1 << 16
_SPACE = re.compile(r"[ \t\r\n\f\xa0]+")

_UNSEEN = {"script", "style", "template", "title", "iframe", "noembed", "noframes"}
_MARKS = {"li": "- "} | {f"h{level}": "#" * level + " " for level in range(1, 7)}
_PARAGRAPHS = "p h1 h2 h3 h4 h5 h6 pre blockquote table ul ol dl hr section article figure"
_LINES = "div li tr dt dd caption figcaption header footer main nav aside address form details summary option center"
_BREAKS = dict.fromkeys(_PARAGRAPHS.split(), "\n\n") | dict.fromkeys(_LINES.split(), "\n")


def html_text(content: bytes, named: str) -> str:
    markup = _decode(content, named)
    parser = etree.HTMLParser(target=_Page(named), huge_tree=True, no_network=True)
    # In pieces, so that a refusal does not wait for the rest.
    for start in range(0, len(markup), _FEED_CHARS):
        parser.feed(markup[start : start + _FEED_CHARS])
    return str(parser.close()) if markup.strip() else ""


def _decode(content: bytes, named: str) -> str:
    """A page that was saved again as Unicode keeps its old declaration, so that is consulted last."""
    try:
        return decode(content, named)
    except UserError:
        if not (declared := _CHARSET.search(content[:_CHARSET_BYTES])):
            raise
    name = declared[1].decode()
    try:
        return decode(content, named, _SUPERSETS.get(codecs.lookup(name).name, name))
    except (LookupError, UnicodeError) as error:
        raise UserError(f"Cannot read {named}: its encoding {name!r} is unknown. Save it as UTF-8.") from error


class _Page:
    """Receives the parser's events."""

    def __init__(self, named: str) -> None:
        self._named = named
        self._parts: list[str] = []
        self._hides: list[bool] = []
        self._hidden = self._preformatted = self._cells = 0
        # What goes before the next text, if any follows.
        self._break = self._mark = self._space = ""

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if len(self._hides) == limits.HTML_DEPTH:
            raise UserError(
                f"Cannot read {self._named}: it is nested deeper than the limit of {limits.HTML_DEPTH:,} elements."
            )
        self._hides.append(tag in _UNSEEN or "hidden" in attributes)
        self._hidden += self._hides[-1]
        self._preformatted += tag == "pre"
        if self._hidden:
            return
        self._separate(_BREAKS.get(tag, ""))
        self._mark = _MARKS.get(tag, self._mark)
        if tag == "br":
            self._separate("\n\n" if self._break else "\n")
        elif tag == "tr":
            self._cells = 0
        elif tag in ("td", "th"):
            if self._cells:
                self._write(" | " if self._parts and not self._break else "| ")
            self._cells += 1
        elif tag == "img" and attributes.get("alt", "").strip():
            self.data(f" [{attributes['alt'].strip()}] ")
        elif tag == "sup":
            self._write("^")  # Or 10<sup>3</sup> would read 103.

    def end(self, tag: str) -> None:
        if not self._hidden:
            self._separate(_BREAKS.get(tag, ""))
            self._mark = "" if tag in _MARKS else self._mark
        self._hidden -= self._hides.pop()
        self._preformatted -= tag == "pre"

    def data(self, text: str) -> None:
        if self._hidden:
            return
        if self._preformatted:
            self._write(text)
            return
        text = _SPACE.sub(" ", text)
        if text.startswith(" ") and self._parts and not self._parts[-1].endswith(" "):
            self._space = " "
        if words := text.strip(" "):
            self._write(words)
            self._space = " " if text.endswith(" ") else ""

    def close(self) -> str:
        return "".join(self._parts).strip()

    def _separate(self, gap: str) -> None:
        self._break = max(self._break, gap, key=len)

    def _write(self, text: str) -> None:
        self._parts.append((self._break or ("" if text.startswith(" ") else self._space)) + self._mark + text)
        self._break = self._mark = self._space = ""
