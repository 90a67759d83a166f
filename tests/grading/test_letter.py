import pytest

from contextpilot.grading.letter import chosen_letter


@pytest.mark.parametrize(
    "answer",
    [
        *["B", "b", "(B)", "B. Paris", "**B**", "Answer: B", " B.\n", "B) Paris", "[b]", "'B'", "Ｂ", "(B) Paris"],
        *["**Answer:** B", "The correct answer is (B).", "Option B", r"$\boxed{\text{B}}$", "答案是B。", "B - Paris"],
        *["B. A man on a boat", "B. Both A and C", "B. Vitamin C", "B. Washington, D.C.", "B: a or b", "B.Paris"],
        *["A ship sank, so the answer is B.", "B because the log says so", "B\n\nThe log says so."],
    ],
)
def test_answers_that_pick_b(answer):
    assert chosen_letter(answer) == "B"


@pytest.mark.parametrize(
    "answer",
    [
        *["", " ", "Because...", "A or B", "B or A", "B, C", "B/C", "(B) or (C)", "(B)(C)", "B and C", "AB", "E"],
        *["A cat", "B-52", "D.C.", "C++", "a.m.", "Not B", "The answer is not B", "The answer is a boat", "B, or C"],
        *["B. Paris or C. Rome", "A. Oslo\nB. Paris", "Answer: A. No, the answer is B.", "B\nC", "A. B. C. D."],
    ],
)
def test_answers_that_pick_none_or_several(answer):
    assert chosen_letter(answer) is None
