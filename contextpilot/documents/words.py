"""What counts as a word, in any script."""

import re
import unicodedata
from array import array
from collections.abc import Sequence
from functools import lru_cache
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

# The first form is a case of the last, which finds it more slowly.
WORD = re.compile(
    rf"[a-zA-Z0-9]++(?![^\0-\x7f])|[{UNSPACED}][{MARKS}]*|[^\W_{UNSPACED}]+(?:[{MARKS}]+[^\W_{UNSPACED}]*)*"
)
_split_at_words = re.compile(f"({WORD.pattern})").split

# Accents, Hebrew and Arabic vowel points, variation selectors, and the spaces that NFKD can introduce.
_IGNORED = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\ufe00-\ufe0f ]")


@lru_cache(maxsize=1 << 16)
def fold(word: str) -> str:
    """Return the form in which words are compared: no case, accents or width variants."""
    return _IGNORED.sub("", unicodedata.normalize("NFKD", word).casefold()) or word


def terms(text: str) -> list[str]:
    return list(map(fold, WORD.findall(text)))


@lru_cache(maxsize=256)
def located_terms(text: str) -> tuple[Sequence[str], Sequence[int]]:
    """Return a chunk's terms, and each one's start and end in turn. Cached, since searches find the same chunks."""
    pieces = _split_at_words(text)
    return tuple(map(fold, pieces[1::2])), array("I", accumulate(map(len, pieces)))
