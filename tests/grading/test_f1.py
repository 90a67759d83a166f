import pytest

from contextpilot.grading.f1 import token_f1


@pytest.mark.parametrize(
    ("answer", "truths", "score"),
    [
        ("The Denver Broncos.", ["denver broncos"], 1),
        ("the Broncos", ["Denver Broncos"], 2 / 3),
        ("Broncos Broncos", ["Denver Broncos"], 1 / 2),
        ("Levi's Stadium", ["Santa Clara", "Levi's Stadium in Santa Clara"], 4 / 7),
        ("twenty four", ["24"], 1),
        ("1,000 ships", ["1000 men"], 1 / 2),
        ("-5", ["5"], 0),
        ("野马", ["丹佛野马队"], 4 / 7),
        ("the cat", ["the dog"], 0),
        ("", ["Denver"], 0),
        ("?", ["!"], 0),
        ("Denver", [], 0),
    ],
)
def test_the_share_of_words_in_common_with_the_best_truth(answer, truths, score):
    assert token_f1(answer, truths) == pytest.approx(score)
