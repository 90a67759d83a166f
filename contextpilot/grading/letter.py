"""Multiple choice: the option that an answer picks."""

import re
import unicodedata

_LATEX = re.compile(r"\\(?:boxed|text|textbf|mathrm|mathbf)\b")
_DECORATION = re.compile(r"""[*_`$"“”{}]|(?<![A-Za-z])['‘’]|['‘’](?![A-Za-z])|</?answer>""")
_ANNOUNCEMENT = re.compile(
    r"\banswer\s*(?:is\b\s*:?|:)|\b(?:correct|best|right) (?:option|choice)\s*(?:is\b\s*:?|:)|答案\s*[是为:]+",
    re.IGNORECASE,
)
_CHOICE = re.compile(
    r"""\s*(?:(?:option|choice|answer|选项?)\s*:?\s*)?
    (?: [(\[【]\s*(?P<bracketed>[a-d])\s*[)\]】]
      # What follows must show that the letter is a label, unlike in "A cat", "B-52" or "D.C.".
      | (?P<bare>[a-d])(?=[ \t]*(?:$|[\r\n):,;!(。、]|\.(?![a-z]\.))|\s+[-–—]|[–—]|\s+(?:because|is\ correct)\b)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_LINK = r"(?:[,;/&、或和]|\b(?:or|and|maybe|possibly|option)\b)"
_SECOND_CHOICE = re.compile(
    # Straight after the first, as in "A, B" and "(A) or (B)"...
    rf"\A[\s.)(]*(?:{_LINK}\s*)*[(\[]?[a-d](?:[)\]]|\s*{_LINK}|(?:\.?\s+[a-d])*\.?\s*$)"
    # ...or with its own label further on, as in "A. Paris or B. Rome".
    r"|(?:\bor\s+|\n[ \t]*)(?-i:\([A-D]\)|[A-D][.)] +\S)",
    re.IGNORECASE,
)


def is_letter(truth: str) -> bool:
    return truth.strip().upper() in {"A", "B", "C", "D"}


def chosen_letter(answer: str) -> str | None:
    """The one option that the answer opens with or announces, in upper case; None if it picks none or several."""
    text = _DECORATION.sub("", _LATEX.sub("", unicodedata.normalize("NFKC", answer))).strip()
    letters = set()
    for start in (0, *(announcement.end() for announcement in _ANNOUNCEMENT.finditer(text))):
        if choice := _CHOICE.match(text, start):
            if _SECOND_CHOICE.search(text[choice.end() :]):
                return None
            letters.add((choice["bracketed"] or choice["bare"]).upper())
    return letters.pop() if len(letters) == 1 else None


def matches_letter(truth: str, answer: str) -> bool:
    return chosen_letter(answer) == truth.strip().upper()
