"""Multiple choice: the option that an answer picks."""

import re
import unicodedata
from functools import cache

_LATEX = re.compile(r"\\(?:boxed|text|textbf|mathrm|mathbf)\b")
_DECORATION = re.compile(r"""[*_`$"“”{}]|(?<![A-Za-z])['‘’]|['‘’](?![A-Za-z])|</?answer>""")
_ANNOUNCEMENT = re.compile(
    r"\banswer\s*(?:is\b\s*:?|:)|\b(?:correct|best|right) (?:option|choice)\s*(?:is\b\s*:?|:)|答案\s*[是为:]+",
    re.IGNORECASE,
)
# `_patterns` puts the task's last letter in place of d.
_CHOICE = r"""\s*(?:(?:option|choice|answer|选项?)\s*:?\s*)?
    (?: [(\[【]\s*(?P<bracketed>[a-d])\s*[)\]】]
      # What follows must show that the letter is a label, unlike in "A cat", "B-52" or "D.C.".
      | (?P<bare>[a-d])(?=[ \t]*(?:$|[\r\n):,;!(。、]|\.(?![a-z]\.))|\s+[-–—]|[–—]|\s+(?:because|is\ correct)\b)
    )"""
_LINK = r"(?:[,;/&、或和]|\b(?:or|and|maybe|possibly|option)\b)"
_SECOND_CHOICE = (
    # Straight after the first, as in "A, B" and "(A) or (B)"...
    rf"\A[\s.)(]*(?:{_LINK}\s*)*[(\[]?[a-d](?:[)\]]|\s*{_LINK}|(?:\.?\s+[a-d])*\.?\s*$)"
    # ...or with its own label further on, as in "A. Paris or B. Rome".
    r"|(?:\bor\s+|\n[ \t]*)(?-i:\([A-D]\)|[A-D][.)] +\S)"
)


def is_letter(truth: str, last: str = "D") -> bool:
    letter = truth.strip().upper()
    return len(letter) == 1 and "A" <= letter <= last


def chosen_letter(answer: str, last: str = "D") -> str | None:
    """The one option that the answer opens with or announces, in upper case; None if it picks none or several."""
    text = _DECORATION.sub("", _LATEX.sub("", unicodedata.normalize("NFKC", answer))).strip()
    first_choice, second_choice = _patterns(last)
    letters = set()
    for start in (0, *(announcement.end() for announcement in _ANNOUNCEMENT.finditer(text))):
        if choice := first_choice.match(text, start):
            if second_choice.search(text[choice.end() :]):
                return None
            letters.add((choice["bracketed"] or choice["bare"]).upper())
    return letters.pop() if len(letters) == 1 else None


def matches_letter(truth: str, answer: str, last: str = "D") -> bool:
    return chosen_letter(answer, last) == truth.strip().upper()


@cache
def _patterns(last: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    first, second = (
        pattern.replace("[a-d]", f"[a-{last.lower()}]").replace("[A-D]", f"[A-{last}]")
        for pattern in (_CHOICE, _SECOND_CHOICE)
    )
    return re.compile(first, re.IGNORECASE | re.VERBOSE), re.compile(second, re.IGNORECASE)
