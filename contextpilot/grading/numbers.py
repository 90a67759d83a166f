"""Gives equal numbers one spelling: 1,000 and 1000.0, 1/2 and 0.5, "twenty-four" and 二十四."""

import re
from decimal import Decimal
from fractions import Fraction

_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,9}(?!\d)|\d+)"
NUMBER = re.compile(rf"(?:(?<![a-z\d.+-])[-+]?(?:\.\d+|{_DIGITS}(?:\.\d+)*)|{_DIGITS}(?:\.\d+)*)")

_ENGLISH = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"
)
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES |= {"十": 10, "百": 100, "千": 10**3, "万": 10**4, "亿": 10**8}
_VALUES = dict(zip(_ENGLISH.split(), [*range(20), *range(20, 100, 10)], strict=True))
_VALUES |= dict(zip("零一二三四五六七八九〇两", [*range(10), 0, 2], strict=True))


def _word_of(words: dict[str, int]) -> str:
    return "|".join(rf"(?<![a-z]){word}(?![a-z])" if word.isascii() else word for word in words)


_WORD = _word_of(_VALUES | _SCALES)
_SCALED_DIGITS = rf"(?<![\d.,])\d{{1,12}}(?:,\d{{3}}){{0,3}}(?:\.\d{{1,6}})?(?= ?(?:{_word_of(_SCALES)}))"
_TERM = re.compile(f"{_SCALED_DIGITS}|{_WORD}")
_JOINT = r"(?:(?<=hundred) and |(?<=thousand) and |[ -])?"
_PHRASE = re.compile(rf"(?:{_TERM.pattern})(?:{_JOINT}(?:{_TERM.pattern})){{0,20}}")
# Speech drops the last unit: 一万五 is 一万五千.
_CLIPPED = re.compile("([百千万])[一二三四五六七八九]$")
_NEXT_UNIT = {"百": "十", "千": "百", "万": "千"}
_CHINESE_YEAR = re.compile("[〇零一二三四五六七八九]{3,}")

_WHOLE = re.compile(
    r"(?P<sign>[-+]?)(?:(?:(?P<whole>\d+) )?(?P<numerator>\d+) ?/ ?(?P<denominator>[1-9]\d*)"
    r"|(?P<decimal>(?:[1-9]\d{0,2}(?:[, ]\d{3})+|[1-9]\d*|0)(?:\.\d+)?|\.\d+)"
    r"(?:(?:e|×10\^)(?P<exponent>[-+]?\d{1,3}))?)"
)
_WRAPPED = re.compile(r"""[*("'`]{1,3}([^*()"'`]+)[*)"'`]{1,3}""")
_LONGEST_VALUE = 100


def with_digits(text: str) -> str:
    """Rewrite the English and Chinese number words of a lower-case text in digits."""
    return _PHRASE.sub(_phrase_in_digits, text)


def _phrase_in_digits(phrase: re.Match[str]) -> str:
    if _CHINESE_YEAR.fullmatch(phrase[0]):
        return "".join(str(_VALUES[digit]) for digit in phrase[0])
    # Each number is a list of falling addends: "two hundred five" is [200, 5], and "one two" is two numbers.
    numbers: list[list[Decimal]] = [[]]
    spelled_out = _CLIPPED.sub(lambda clipped: clipped[0] + _NEXT_UNIT[clipped[1]], phrase[0])
    for term in _TERM.findall(spelled_out):
        addends = numbers[-1]
        if term in _SCALES:
            scale = _SCALES[term]
            smaller = [addend for addend in addends if addend < scale]
            addends[:] = [
                *(addend for addend in addends if addend >= scale),
                Decimal(sum(smaller) if smaller else 1) * scale,
            ]
            continue
        value = Decimal(_VALUES.get(term, term.replace(",", "")))
        # 十二 is 12, but "ten two" is not.
        follows_ten = addends[-1:] == [Decimal(10)] and term.isascii()
        if not addends or (_has_room(addends[-1], value) and not follows_ten):
            addends.append(value)
        elif term != "零":  # It only marks a gap, as in 一百零五.
            numbers.append([value])
    digits = " ".join(f"{sum(addends, Decimal()).normalize():f}" for addends in numbers)
    # The space keeps "1 一" and "一1" from becoming 11.
    before, after = phrase.string[phrase.start() - 1 : phrase.start()], phrase.string[phrase.end() : phrase.end() + 1]
    return " " * before.isdigit() + digits + " " * after.isdigit()


def _has_room(addend: Decimal, value: Decimal) -> bool:
    """Whether `value` fits in the zeros at the end of `addend`."""
    digits = str(int(addend))
    zeros = len(digits) - len(digits.rstrip("0"))
    return addend > 0 and 0 < value < 10**zeros


def canonical_number(number: str, *, keep_zeros: bool) -> str:
    """Drop a plus, thousands commas and idle zeros. Codes such as 007 and 1.2.0 keep their zeros."""
    sign = "-" if number.startswith("-") else ""
    digits = "".join(str(int(each)) if each.isdecimal() else each for each in number.lstrip("+-").replace(",", ""))
    whole, _, decimals = digits.partition(".")
    if "." in decimals:
        return sign + digits
    whole = whole if len(whole) > 2 else str(int(whole or 0))
    decimals = decimals if keep_zeros else decimals.rstrip("0")
    return f"{sign}{whole}.{decimals}" if decimals else sign + whole


def value_of(text: str) -> Fraction | None:
    """Return the value of a text that is one number, such as 1 1/2, 1 000 or 1.5e3, and None for any other."""
    bare = text.strip().rstrip(".。")
    wrapped = _WRAPPED.fullmatch(bare)
    bare = re.sub(r"^10\^", "1e", wrapped[1] if wrapped else bare)
    number = _WHOLE.fullmatch(bare) if len(bare) <= _LONGEST_VALUE else None
    if not number:
        return None
    if number["decimal"]:
        value = Fraction(re.sub("[, ]", "", number["decimal"])) * Fraction(10) ** int(number["exponent"] or 0)
    else:
        value = int(number["whole"] or 0) + Fraction(int(number["numerator"]), int(number["denominator"]))
    return -value if number["sign"] == "-" else value
