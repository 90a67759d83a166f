"""Exact match for open answers: equality, once all that does not bear on the meaning is gone."""

import re
import unicodedata
from fractions import Fraction

from contextpilot.grading.latex import without_latex
from contextpilot.grading.numbers import NUMBER, canonical_number, value_of, with_digits

# NFKC would turn 10² into 102, and 1½ into 11/2.
_EXPONENT = re.compile(r"(?<=[0-9])(?=[⁻⁰¹²³⁴-⁹])")
_FRACTION_SIGN = re.compile(r"(?<=[0-9])(?=[¼-¾⅐-⅞])")
_SAME_CHARACTERS = str.maketrans(dict.fromkeys("‐‑‒–—−", "-") | dict(zip("⁄∕♯’‘′“”⋅", "//#'''\"\"×", strict=True)))
_SUM = r"\(((?=[^()]*[+-])(?![^()]*[a-z]{3})[^()]{3,40})\)"
_SAME_SPELLINGS = (
    # Brackets count around a sum in a product or a quotient, and on a half-open interval. Symbols stand for them.
    (re.compile(rf"(?<=[\d/√)]){_SUM}|{_SUM}(?=[/^(])"), r"⌜\1\2⌝"),
    (re.compile(r"^\[([^,()]+,[^,()]+)\)$"), r"⌜\1"),
    (re.compile(r"^\(([^,()]+,[^,()]+)\]$"), r"\1⌝"),
    (re.compile(r"(?<![a-z])per ?cent\b"), "%"),
    (re.compile(r"&"), " and "),
    (re.compile(r"^(?:minus|negative) (?=\d)"), "-"),
    (re.compile(r">="), "≥"),
    (re.compile(r"<="), "≤"),
    (re.compile(r"!="), "≠"),
    (re.compile(r"(?<=[a-z])\^"), ""),
    (re.compile(r"(?<=\d) ?[*x·] ?(?=\d)"), "×"),
    (re.compile(r"(?<![\w-])-([$€£¥])"), r"\1-"),
    (re.compile(r"\b(\d{1,4})/(\d\d?)/(\d{1,4})\b"), r"\1-\2-\3"),
    # Between numbers a dash is a range, and no minus.
    (re.compile(r"(?<=[\d%]) ?--? ?(?=[$€£¥]?\d)"), " ‒ "),
)
_MEANINGFUL_PUNCTUATION = re.compile(
    r"""[%‰‒]
    | (?<=\d)\ ?[/:](?=\ ?\d)                       # 1/2, 1:2
    | (?<=⌝)/ | /(?=⌜) | (?<=\b[a-z])/(?=\d)       # (x+1)/2, x/2
    | (?<=[a-z])\#                                  # C#
    | (?<![\w-])-(?=[a-zπ√∞](?![a-z]))              # -x
    | (?<=\b[a-z])\ ?-(?=\ ?[a-z]\b)                # x-y
    | (?:(?<=\b[a-z])|(?<=\bab|\brh))-(?=[ .,]|$)   # B-, AB-, Rh-
    """,
    re.VERBOSE,
)
# Marks that are markup or quotes in pairs, and mean something alone: A*, 5' and 5".
_LONE_MARKS = {"*": re.compile(r"(?<=\w)\*"), "'": re.compile(r"(?<=\d)'(?![a-z])"), '"': re.compile(r'(?<=\d)"')}
_AFTER_LABEL = re.compile(r"(?:and|or|to|vs|is|[&+=/<>-]|[B-Z](?! [a-z]))\W?(?: |$)")
_CURRENCIES = ("usd", "eur", "gbp", "cny", "rmb", "jpy", "chf", "cad", "aud", "inr")
_KEYS = ("major", "minor", "flat", "sharp")
# Chinese and Japanese put no spaces between words.
_UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")


def matches_exactly(truth: str, answer: str) -> bool:
    truth, answer = _plain(truth), _plain(answer)
    expected = _readings(truth)
    if () in expected:
        # A truth such as "?" would otherwise equal every answer that says nothing.
        return bool(answer) and answer == truth
    if not expected.isdisjoint(_readings(answer)):
        return True
    value = _value(truth)
    return value is not None and value == _value(answer)


def normalised_words(text: str) -> list[tuple[str, ...]]:
    """Return each word but the articles, in the form that exact match compares. A Chinese character is a word."""
    words = _UNSPACED.sub(r" \g<0> ", _plain(text)).split()
    kept = [word for index, word in enumerate(words[:-1]) if not _is_article(words, index)] + words[-1:]
    return list(filter(None, map(_tokens, kept)))


def _value(text: str) -> Fraction | None:
    return value_of(_respelled(re.sub("^[Aa] (?=[a-z])", "", text)))


def _plain(text: str) -> str:
    text = _FRACTION_SIGN.sub(" ", _EXPONENT.sub("^", without_latex(" ".join(text.split()))))
    text = unicodedata.normalize("NFKC", text).translate(_SAME_CHARACTERS)
    visible = "".join(character for character in text if unicodedata.category(character) != "Cf")
    return " ".join(visible.split())


def _readings(text: str) -> set[tuple[str, ...]]:
    """Return the text's tokens with no articles, and also with its "a"s kept, since "vitamin a" may be "vitamin A"."""
    words = text.split()
    last = max((index for index, word in enumerate(words) if _without_punctuation(word)), default=0)
    articles = {index for index in range(last) if _is_article(words, index)}
    letters = {index for index in articles if _without_punctuation(words[index]).lower() == "a"}

    def tokens(dropped: frozenset[int]) -> tuple[str, ...]:
        return _tokens(" ".join(word for index, word in enumerate(words) if index not in dropped))

    choices = {frozenset(articles - kept) for kept in (set(), letters, letters - {0})}
    return set(map(tokens, choices))


def _is_article(words: list[str], index: int) -> bool:
    """Tell an article from the label in "plan A failed", "A, B", "A and B" and "A minor". A last word is neither."""
    word, following = words[index], " ".join(words[index + 1 : index + 3])
    bare = _without_punctuation(word)
    if bare.lower() != "a":
        return bare.lower() in ("an", "the")
    starts_sentence = index == 0 or words[index - 1][-1] in ".!?:" or word[0] in "\"'"
    names_key = _without_punctuation(following).lower() in _KEYS
    if word.rstrip("*_")[-1] not in "aA" or names_key or (bare == "A" and _AFTER_LABEL.match(following)):
        return False
    return bare == "a" or starts_sentence


def _respelled(text: str) -> str:
    text = with_digits(text.casefold())
    for pattern, spelling in _SAME_SPELLINGS:
        text = pattern.sub(spelling, text)
    return text


def _tokens(text: str) -> tuple[str, ...]:
    """Split into numbers and the text between them, which stay apart so that 3.5, -35 and 3 5 don't all become 35."""
    text = _respelled(text)
    patterns = [_MEANINGFUL_PUNCTUATION, *(pattern for mark, pattern in _LONE_MARKS.items() if text.count(mark) == 1)]
    meaningful = {match.end() - 1 for pattern in patterns for match in pattern.finditer(text)}

    def between(start: int, end: int) -> str:
        return "".join(text[at] for at in range(start, end) if at in meaningful or not _is_punctuation(text[at]))

    tokens, position = [], 0
    for number in NUMBER.finditer(text):
        before = between(position, number.start())
        # In "Python 3.10" the last zero counts.
        follows_name = before[-1:].isascii() and before[-1:].isalpha() and before not in _CURRENCIES
        is_version = follows_name and len(text) - number.end() < 2
        tokens += [before, canonical_number(number[0], keep_zeros=is_version and not text.endswith("%"))]
        position = number.end()
    return tuple(filter(None, [*tokens, between(position, len(text))]))


def _is_punctuation(character: str) -> bool:
    """Spaces count too. Symbols do not, so that C++ is not C."""
    return unicodedata.category(character)[0] in "PZ" or character == "`"


def _without_punctuation(word: str) -> str:
    return "".join(character for character in word if not _is_punctuation(character))
