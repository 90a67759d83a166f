"""Open answers: equality, once what doesn't bear on the meaning is gone."""

import re
import unicodedata

_ARTICLES = {"a", "an", "the"}
_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_NUMBER = re.compile(r"((?:(?<![\w.-])(?:-?\.|-))?\d+(?:\.\d+)*)")


def matches_exactly(truth: str, answer: str) -> bool:
    if expected := _normalise(truth):
        return _normalise(answer) == expected
    # A truth such as "?" would otherwise equal every answer that says nothing.
    return bool(_fold(answer)) and _fold(answer) == _fold(truth)


def _normalise(text: str) -> list[str]:
    """Numbers, and the text between them. They stay apart so that 3.5, -35 and 3-5 don't all become 35."""
    words = [word for word in _fold(text).split() if _bare(word)]
    # A last word is no article: "vitamin A", or "the" alone.
    words = [word for word in words[:-1] if _bare(word) not in _ARTICLES] + words[-1:]
    parts = _NUMBER.split(_THOUSANDS_COMMA.sub("", " ".join(words)))
    return [kept for place, part in enumerate(parts) if (kept := part if place % 2 else _bare(part))]


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("−", "-").strip()


def _bare(text: str) -> str:
    """Without punctuation, spaces or invisible characters. Symbols stay, so that C++ is not C."""
    return "".join(c for c in text if not (unicodedata.category(c).startswith(("P", "Z", "Cf")) or c == "`"))
