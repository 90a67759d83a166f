"""What counts as a word, in any script."""

import re
import unicodedata
from array import array
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import accumulate

# `\w` leaves out combining marks, without which Hindi and decomposed accents fall apart.
MARKS = "".join(chr(code) for code in range(0x10000) if unicodedata.category(chr(code)).startswith("M"))

# Where spaces don't set words apart, each character stands for a word.
UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
    "\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\uac00-\ud7a3"  # kana, Hangul
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
    "\u2600-\u27bf\U0001f000-\U0001faff"  # emoji
)

# Characters that take no room inside a word: a soft hyphen, with the line break that it may stand before, zero-width
# spaces and joiners, and direction marks. In Arabic script a non-joiner is seen as a gap, and parts words.
_INVISIBLE = (
    "(?:\u00ad(?:\r?\n)?|(?<![\u0600-\u06ff])\u200c"
    "|[\u061c\u180e\u200b\u200d-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff])"
)
_LETTER = rf"[^\W_{UNSPACED}]"

WORD = re.compile(
    r"[a-zA-Z0-9]++(?![^\0-\x7f])"  # A case of the last form, which finds it more slowly.
    rf"|[{UNSPACED}][{MARKS}]*"
    rf"|{_LETTER}+(?:{_INVISIBLE}*+(?:[{MARKS}]+|{_LETTER}+))*"
)
_split_at_words = re.compile(f"({WORD.pattern})").split

# Also accents, Hebrew and Arabic vowel points, the tatweel, variation selectors, and what NFKD can introduce.
_IGNORED = re.compile(f"{_INVISIBLE}|[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\ufe00-\ufe0f\u00b7 ]")
# How Unicode names a letter that is a plainer one with a stroke, bar or hook, or without its dot.
_MODIFIERS = re.compile(" WITH .*| BAR$|BARRED |DOTLESS ")
_SPELLINGS = {"æ": "ae", "œ": "oe", "ð": "d", "þ": "th"}


@lru_cache(maxsize=1 << 16)
def fold(word: str) -> str:
    """Return the form in which words are compared: no case, accents, strokes or width variants."""
    unaccented = _IGNORED.sub("", unicodedata.normalize("NFKD", word).casefold())
    return "".join(map(_plain_letter, unaccented)) or word


@cache
def _plain_letter(letter: str) -> str:
    """Simplify a letter that NFKD leaves whole, such as ł, đ, ø and the Turkish dotless i."""
    name = unicodedata.name(letter, "")
    if name.startswith(("LATIN SMALL LETTER", "CYRILLIC SMALL LETTER")):
        with suppress(KeyError):  # Not every such letter has a plain one.
            letter = unicodedata.lookup(_MODIFIERS.sub("", name))
    return _SPELLINGS.get(letter, letter)


def terms(text: str) -> list[str]:
    return list(map(fold, WORD.findall(text)))


@lru_cache(maxsize=256)
def located_terms(text: str) -> tuple[Sequence[str], Sequence[int]]:
    """Return a chunk's terms, and each one's start and end in turn. Cached, since searches find the same chunks."""
    pieces = _split_at_words(text)
    return tuple(map(fold, pieces[1::2])), array("I", accumulate(map(len, pieces)))
