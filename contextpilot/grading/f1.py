"""Token F1: partial credit for an answer that shares words with a truth."""

from collections import Counter
from collections.abc import Sequence

from contextpilot.grading.exact import matches_exactly, normalised_words


def token_f1(answer: str, truths: Sequence[str]) -> float:
    """Return the F1 of the answer's words against the truth that suits it best. An exact match scores 1."""
    return max((_f1(answer, truth) for truth in truths), default=0.0)


def _f1(answer: str, truth: str) -> float:
    if matches_exactly(truth, answer):
        return 1.0
    given, expected = Counter(normalised_words(answer)), Counter(normalised_words(truth))
    shared = (given & expected).total()
    return 2 * shared / (given.total() + expected.total()) if shared else 0.0
