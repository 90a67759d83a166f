"""In each table a ¦ separates spellings. Those of one row are all equal, or all different."""

import itertools
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.grading.exact import matches_exactly

EQUAL = {
    "formulas and amounts": [
        r"(x+1)/2¦\frac{x+1}{2}",
        r"√2/2¦\frac{\sqrt{2}}{2}",
        r"5 km¦$5~\text{km}$",
        "USD 3.50¦USD 3.5",
        "15000¦一万五¦一万五千",
        "105¦一百零五",
    ],
    "words": [
        "the assistant manager¦Assistant  Manager.¦an assistant-manager",
        "Straße¦STRASSE",
        "café¦cafe\u0301",
        "U.S.A.¦USA",
        "well-known¦well known¦well\u00adknown",
        "Oslo¦**“Oslo”**¦*Oslo*¦'Oslo'¦- Oslo¦Oslo!",
        "the¦The.",
        "?¦ ? ",
        "Tom & Jerry¦Tom and Jerry",
        "AB-12¦ab 12",
        "H₂O¦H2O¦$H_2O$",
        "C#¦c#.¦C♯",
    ],
    "numbers": [
        "1,000¦1000.¦1000.0¦1 000¦1\u202f000¦1e3¦+1000¦one thousand¦a thousand¦一千¦1×10³¦10^3¦１０００",
        "0.5¦.5¦0.50¦1/2¦½¦1 / 2",
        "1.5¦1½¦1 1/2¦3/2",
        "-5¦−5¦–5¦—5¦－5¦-5.0¦(-5)¦minus five¦negative 5",
        "3.14¦(3.14)¦3.140¦**3.14**",
        "24¦twenty-four¦Twenty four¦二十四¦٢٤",
        "24 次¦２４次。¦二十四次",
        "105¦one hundred and five¦一百零五",
        "1.5 million¦1,500,000¦150万¦one million five hundred thousand",
        "2015年¦二〇一五年",
        "12¦十二¦twelve",
        "$3.50¦$3.5",
        "3.50 km¦3.5km",
        "50%¦50 %¦50 percent¦50.0%¦fifty per cent",
        "23–16¦23 - 16¦23-16¦23 -16",
        "May 05, 2020¦May 5 2020",
        "2020-01-02¦2020/1/2",
        "-$5¦$-5",
        "1, 2¦1 2¦one, two",
        "5 km²¦5 km^2¦5 km2",
        "#1¦1",
    ],
    "LaTeX": [
        r"42¦$42$¦$$42$$¦\boxed{42}¦\(42\)¦\[ 42 \]¦$\boxed{\text{42}}$.¦$ 42 $",
        r"3/4¦\frac{3}{4}¦$\dfrac34$¦0.75",
        r"-0.5¦$-\frac{1}{2}$",
        r"2.5¦2\frac{1}{2}",
        r"1000¦1{,}000¦1\,000",
        r"50%¦$50\%$",
        r"$5¦\$5¦$\$5$",
        r"90°¦$90^\circ$¦90^{\circ}",
        r"2π¦$2\pi$",
        r"10²¦10^2¦$10^{2}$",
        r"5 km¦$5$ km¦5\text{ km}",
        r"New York¦\boxed{\text{New York}}¦\textbf{New York}",
    ],
    "a and A": [
        "A Tale of Two Cities¦Tale of Two Cities¦a tale of two cities",
        "A cat¦cat¦the cat¦“A cat”",
        "Vitamin A deficiency¦vitamin a deficiency",
        "a vitamin a pill¦vitamin A pill",
        "Once Upon A Time¦once upon a time",
        "A major¦a major",
        "A B cell¦B cell",
        "A U.S. ship¦US ship",
        "A major problem¦major problem",
        "A and B¦a and b",
    ],
}
DIFFERENT = {
    "formulas and amounts": [
        "x/2¦x2",
        "2(x+1)¦2x+1",
        r"x+1/2¦\frac{x+1}{2}",
        "[0,1)¦(0,1]¦[0,1]",
        "Rh-¦Rh",
        "10005¦一万五",
    ],
    "words": [
        "the assistant manager¦manager",
        "Oslo¦Oslo or Bergen¦not Oslo",
        "कम¦काम",
        "the¦an¦...¦?¦!",
        "often¦of10",
    ],
    "numbers": [
        "3.5¦35¦3-5¦3/5¦3:5¦3, 5¦-35¦3+5¦3*5¦3^5¦three¦8",
        "5¦.5¦-5¦5%¦5‰¦$5¦€5¦-$5¦5°¦<5¦>5¦±5¦5'¦5\"¦50¦5 million¦5e3",
        "10²¦102",
        "1½¦11/2",
        "1/3¦0.33¦0.333¦3/1",
        "007¦7",
        "Python 3.10¦Python 3.1",
        "1.2.0¦1.2¦1.20.0",
        "twenty-one¦twenty¦one twenty¦20 1¦201",
        "三四¦34¦7",
        "1/0¦2/0¦0",
        "12345678901234567890123456789012¦12345678901234567890123456789013",
        "$5 to $10¦5 to 10",
        "$5-$10¦5-10",
        "10^-3¦10^3",
    ],
    "symbols": ["C¦C++¦C#", "A¦A+¦A-¦A*", "x¦-x", "x != 1¦x = 1", r"\sqrt{2}¦2¦2\pi", r"\frac{1}{2}¦12¦\frac{2}{1}"],
    "operators": ["x-y¦xy¦x+y"],
    "a and A": [
        "vitamin A¦vitamin",
        "plan A failed¦plan failed¦plan B failed",
        "A, B, D¦B, D",
        "A B D¦B D",
        "A and B¦and B",
        "A minor¦minor",
        "A. Lincoln¦Lincoln",
        "hepatitis A virus¦hepatitis virus",
    ],
}


def pairs(rows):
    return [pair for row in rows for pair in itertools.permutations(row.split("¦"), 2)]


@pytest.mark.parametrize("kind", EQUAL)
def test_equal_once_normalised(kind):
    assert [pair for pair in pairs(EQUAL[kind]) if not matches_exactly(*pair)] == []


@pytest.mark.parametrize("kind", DIFFERENT)
def test_different(kind):
    assert [pair for pair in pairs(DIFFERENT[kind]) if matches_exactly(*pair)] == []


PIECES = [
    "1",
    "0",
    ",",
    ".",
    "-",
    "/",
    " ",
    "$",
    "\\",
    "{",
    r"\frac",
    "a ",
    "A ",
    "million ",
    "two ",
    "十",
    "零",
    "e",
    "²",
]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=10).map("".join))
def test_a_truth_matches_itself_and_never_silence(text):
    assert matches_exactly(f"{text}x", f" {text}x\n")
    assert not matches_exactly(text, "")


@settings(derandomize=True, deadline=None)
@given(st.integers(-(10**12), 10**12), st.integers(-(10**12), 10**12), st.sampled_from(["{}", "{:,}", "{}.00", "${}$"]))
def test_integers_match_if_and_only_if_they_are_equal(number, other, form):
    assert matches_exactly(str(number), form.format(number))
    assert matches_exactly(str(other), form.format(number)) == (number == other)


@pytest.mark.full
@pytest.mark.parametrize("piece", [*PIECES, "1,000", "1.", "$a ", "1 ", r"\frac{1}{"])
def test_time_is_linear_in_the_answers_length(piece):
    def seconds(chars):
        start = time.process_time()
        matches_exactly("7", piece * (chars // len(piece)))
        return time.process_time() - start

    # The best of three, since a garbage collection can fall into one.
    assert min(seconds(10_000) for _ in range(3)) < 30 * seconds(1_000) + 0.02
