import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.grading.exact import matches_exactly


@pytest.mark.parametrize(
    ("truth", "answer"),
    [
        ("the assistant manager", "Assistant  Manager."),
        ("Straße", "STRASSE"),
        ("café", "cafe\u0301"),
        ("U.S.A.", "USA"),
        ("well-known", "well known"),
        ("24 次", "２４次。"),
        ("1,000", "1000."),
        ("23–16", "23 - 16"),
        ("AB-12", "ab 12"),
        ("-5", "−5"),
        ("Oslo", "**“Oslo”**"),
        ("the", "The."),
        ("?", " ? "),
    ],
)
def test_equal_once_normalised(truth, answer):
    assert matches_exactly(truth, answer)


@pytest.mark.parametrize(
    ("truth", "answer"),
    [
        ("the assistant manager", "manager"),
        ("Oslo", "Oslo or Bergen"),
        ("3.5", "35"),
        (".5", "5"),
        ("-5", "5"),
        ("1, 2", "12"),
        ("C++", "C"),
        ("vitamin A", "vitamin"),
        ("कम", "काम"),
        ("the", ""),
        ("the", "an"),
        ("the", "..."),
        ("?", "!"),
        ("?", ""),
        ("", ""),
    ],
)
def test_different(truth, answer):
    assert not matches_exactly(truth, answer)


@settings(derandomize=True, deadline=None)
@given(st.text().filter(str.strip))
def test_a_truth_matches_itself_and_never_silence(truth):
    assert matches_exactly(truth, f" {truth}\n")
    assert not matches_exactly(truth, "")
