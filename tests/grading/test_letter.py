"""In each table a ¦ separates answers, X stands for the option that is picked, and Y and Z for two others."""

import itertools
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.grading.letter import chosen_letter, chosen_letters

PICKS = {
    "a label": "X¦x¦(X)¦[x]¦'X'¦**X**¦ X.\n¦X)¦`X`¦<b>X</b>¦- X¦Option X¦\u200bX¦(X).¦It's X.¦I think it is X",
    "with its text": "X. Paris¦X) Paris¦(X) Paris¦X - Paris¦X.Paris¦X: a or b¦X. A man on a boat¦X. Both Y and Z"
    "¦X. Vitamin Y¦X. Washington, D.C.¦X. John Y. Smith¦X. Vitamin Y or Z¦X. No¦X. Not mentioned¦X) False"
    "¦X. He did not leave¦(X) Both (Y) and (Z)¦Option X: Paris¦X. I, Robot¦X. Neither Y nor Z"
    r"¦X-Paris¦Answer: X-Paris¦X-巴黎¦X -> Paris¦X\. Paris¦X. Paris or Rome¦X. None of the above¦X. Maybe he left",
    "in other words": "Ans: X¦It must be X.¦Definitely X¦Correct option - X¦[[X]]¦I'm going with X¦Selected option: X"
    "¦The answer is Paris (X).¦The answer is Paris (option X).¦The answer, therefore, is X.",
    "whose text is letters": "(X) Y,Z,F¦X. Y, Z¦X) Y and Z¦The correct answer is (X) Y,Z,F¦(X) Y¦Answer: X. Y and Z",
    "announced": "Answer: X¦**Answer:** X¦The correct answer is (X).¦The correct answer is X Paris¦answer: x"
    '¦The answer is: X¦Final answer: X¦Final Answer\n\nX¦## Answer\nX¦{"answer": "X"}¦The answer is option X.'
    "¦The best choice is X¦I choose X¦I'd go with X.¦The answer would be X¦The answer is therefore X¦Answer - X"
    "¦The answer to the question is X.¦The answer is most likely X.¦A ship sank, so the answer is X."
    "¦The log names Paris. <answer>X</answer>¦There is no doubt that the answer is X.¦Answer = X"
    "¦Rome is not named so the answer is X¦If I had to guess, the answer is X.¦The correct option is **X**.",
    "affirmed": "X is the correct answer.¦X is correct¦Option X is right.¦(X) is the best answer¦So X is the answer."
    "¦Y is wrong. X is correct.¦I think X is correct.¦The log names Paris. Therefore, X.¦Paris is named.\n\nX"
    "¦Based on the document, X¦The log supports option X.¦Not Y, but X.¦The answer is not Y but X",
    "with a reason": "X because the log says so¦X\n\nThe log says so.¦X since it is named¦X, not Y¦X (not Y)"
    "¦The correct answer is X since the ferry leaves at dawn.¦The correct answer is X as the log shows."
    "¦The answer is X, not Y or Z.¦The answer is X. The log never mentions Y or Z.¦The answer is X and Y is wrong."
    "¦The answer is X. Y and Z are wrong.¦The answer is X, Y and Z are wrong.¦The answer is (X) because (Y) is later."
    "¦The answer is X. A ship sank.¦The answer is X. It may be a ship or a boat.¦Answer: X. Statement X is not true.",
    "among the others": "The correct answer is X.\n\nY. Rome is never named.\nZ. Oslo comes later."
    "¦The correct answer is X.\nY. Rome comes later.¦(Y) Rome is never named.\n(X) Paris is.\n\nAnswer: X"
    "¦Y. Rome\nX. Paris\nZ. Oslo\nThe answer is X¦X. Paris\n\nY. Rome is never named.\nZ. Oslo comes later."
    "¦X\n\nY. Rome comes later.¦It could be Y or X. Final answer: X¦(Y) is tempting, but the answer is X."
    "¦If the answer is Y, Rome is named. It is not. The answer is X.¦<think>The answer is Y.</think>X"
    "¦The correct answer is (X) Paris.\n(Y) Rome comes later.¦X. Paris\n\nExplanation:\nY. Rome comes later."
    "¦The answer is X. So the answer is X.¦Option Y: no.\nOption X: yes.\nAnswer: X",
    "in LaTeX": r"\boxed{X}¦$\boxed{\text{X}}$¦The log names Paris twice. \[ \boxed{X} \]¦\(X\)¦$X$¦\textbf{(X)}"
    r"¦\boxed{\textbf{(X)}\ Paris}¦The answer is $\boxed{X}$.¦\boxed{\mathrm{X}}¦\boxed{X. Paris}¦\boxed X"
    r"¦Since Rome is not named we get \boxed{X}¦The answer is \(\mathbf{X}\)",
    "in Chinese": "答案是X。¦答案：X¦答案为（X）¦正确答案是X，因为文中提到。¦选X¦我选择X¦故选：X。"
    "¦【答案】X¦X选项¦选项X"
    "¦X是正确答案¦X项正确¦正确的选项是X¦答案应该是X¦X、巴黎¦所以答案是X选项。¦不是Y，而是X¦答：X¦不难看出答案是X"
    "¦Y不对，答案是X¦答案是X，不是Y¦答案是X因为文中提到"
    "¦答案是选项X¦答案：选项X¦正确答案为选项X。¦我认为是X¦应该是X¦这道题选X¦我的选择是X¦最符合题意的选项是X",
    "in a sentence": "Option X best describes the passage.¦The log says Paris, which corresponds to option X."
    '¦I believe it is X because the log says so.¦Paris (X)¦The answer to the question "Who kept it?" is X.'
    "¦The keeper was Maren.\nX¦X (Paris)¦X (Paris), not Y (Rome)",
}
NO_PICKS = {
    "no label": "¦ ¦Because...¦E¦A cat¦X-52¦D.C.¦C++¦C#¦a.m.¦The answer is a boat¦The answer is A man on a boat"
    "¦Paris¦Vitamin X¦X cells¦A股¦The answer is Dover¦X is a letter",
    "several": "X, Y¦X/Y¦(X)(Y)¦X and Y¦XY¦X Y¦X\nY¦A. B. C. D.¦X. Oslo\nY. Paris¦X. Oslo\n\nY. Paris¦X. Oslo, Y. Paris"
    "¦(X) Oslo (Y) Paris¦X and Y are both correct¦The answer is X and Y.¦Answer:\nX. Oslo.\nY. Paris.¦Both X and Y"
    r"¦\boxed{X} \boxed{Y}¦\boxed{X, Y}¦答案是X和Y¦X、Y¦X is correct. Y is correct.¦The answer is X and Y together"
    "¦Answer: X. No, the answer is Y.¦X. Paris. The answer is Y.¦Answer: X. Oslo\nY. Paris¦X. He left\nY. He did not",
    "a hedge": "X or Y¦x or y¦(X) or (Y)¦X, or Y¦X. Paris or Y. Rome¦Either X or Y¦X, maybe Y¦X (or Y)¦Maybe X¦X?"
    "¦The answer is X or Y depending on the year¦The answer is X, or possibly Y.¦The answer is either X or Y"
    "¦The answer is X. But it could also be Y.¦The answer is X, though Y is also possible.¦X or Y is correct"
    r"¦\boxed{X} or \boxed{Y}¦X or \boxed{Y}¦<answer>X or Y</answer>¦The answer might be X¦Maybe the answer is X"
    "¦答案是X或Y¦X或者Y¦可能是X¦答案是X，也可能是Y¦X还是Y¦X. Or maybe Y.¦The answer is X?"
    "¦The answer is X vs Y¦The answer is X if it is late, otherwise Y.¦The answer is X. Alternatively, Y."
    "¦The answer is X. Wait, it's Y.",
    "a hedge in words": "The answer is X or none of them¦X, or maybe not¦Answer: X or another option¦X (or Rome)"
    "¦答案是X或者都不是¦答案是X吗？¦The answer is X or E¦The answer is X. Or not.¦The answer is X... or is it Y?"
    "¦The answer is X; if not, Y.¦The answer is X, else Y¦The answer is X, unless it is Y¦Answer: X. Correction: Y"
    "¦The answer is X, but Y is possible too¦The answer is Rome or Paris (X).¦The answer is not Paris (X).",
    "several in other words": "Answer: X | Y¦Answer: X + Y¦The answer is X to Y¦The answer is X plus Y¦答案是X以及Y¦X-Y"
    "¦X-Oslo, Y-Paris¦X-Oslo\nY-Paris¦X - Oslo\nY - Paris¦X -> Oslo, Y -> Paris¦X-Oslo or Y-Paris¦X-cells"
    "¦X is correct and Y is correct¦X (Oslo), Y (Rome), Z (Bern)",
    "second thoughts": "X, probably Y¦X, most likely Y¦X, if not then Y¦The answer is X... no wait, Y."
    "¦X. Sorry, I meant Y.¦X (incorrect)¦X - wrong¦X: incorrect¦Eliminate (X)¦Rule out (X)¦It could be (X)¦Not (X)"
    "¦It isn't (X)¦The options follow.\nX\nY",
    "a negation": "Not X¦The answer is not X¦The answer isn't X¦X is wrong¦(X) is not correct¦Option X is incorrect."
    "¦X is not the correct answer¦I don't think the answer is X.¦It is not true that the answer is X¦Anything but X"
    "¦The wrong answer is X¦Incorrect answer: X¦Neither X nor Y is correct¦(X) cannot be right¦I would not choose X"
    r"¦The answer is not \boxed{X}¦\boxed{X} is wrong¦Answer: X. No, the answer is not X.¦I doubt that X is correct"
    "¦The least likely answer is X¦Some say the answer is X, but it is Y.¦I can rule out X.¦排除X"
    "¦不选X¦答案不是X¦X不正确¦X是错误的¦错误答案是X¦选项X不对¦我不认为答案是X¦If the answer is X, Rome is named.",
}
SETS = (
    "XY¦YX¦X, Y¦x,y¦X Y¦X and Y¦(X), (Y)¦(X)(Y)¦['X', 'Y']¦X; Y.¦X & Y¦X、Y¦答案是XY¦答案：X和Y¦Options X and Y"
    r"¦\boxed{XY}¦\boxed{X}, \boxed{Y}¦The correct answers are X and Y.¦X and Y are correct¦X, Y because it says so"
    "¦X. Oslo\nY. Paris¦X. Oslo, Y. Paris¦Answer:\n- X. Oslo.\n- Y. Paris.¦X\nY¦Z is wrong. Answer: X, Y¦X and Y, not Z"
    "¦X (Oslo), Y (Rome)¦X (Oslo) and Y (Paris)¦答案：X（奥斯陆）、Y（巴黎）"
)
NO_SETS = (
    "X or Y¦X, Y or Z¦X and Y, maybe Z¦XY or XZ¦Not X and Y¦X and Y are wrong¦XXY¦Answer: XY. Answer: XZ¦X, Y?"
    "¦XY, or none"
)


def spelled(table):
    """Each answer in each assignment of letters, with the letters."""
    for letters in itertools.permutations("ABCD", 3):
        for answer in table.split("¦"):
            answer = answer.translate(str.maketrans("XYZ", "".join(letters)))
            yield (
                re.sub(r"(?<![\w\\])[xy]\b", lambda match, of=letters: of["xy".index(match[0])].lower(), answer),
                letters,
            )


@pytest.mark.parametrize("kind", PICKS)
def test_answers_that_pick_one_option(kind):
    assert [answer for answer, letters in spelled(PICKS[kind]) if chosen_letter(answer) != letters[0]] == []


@pytest.mark.parametrize("kind", NO_PICKS)
def test_answers_that_pick_none_or_several(kind):
    assert [answer for answer, _ in spelled(NO_PICKS[kind]) if chosen_letter(answer)] == []


def test_answers_that_pick_a_set():
    assert [answer for answer, letters in spelled(SETS) if chosen_letters(answer, "J") != set(letters[:2])] == []
    assert [answer for answer, _ in spelled(NO_SETS) if chosen_letters(answer, "J")] == []


def test_wide_and_circled_letters():
    assert [chosen_letter(answer) for answer in ("Ｂ", "Ⓑ", "（Ｂ）")] == ["B"] * 3


PIECES = [
    "A",
    "b",
    "(C)",
    "E",
    " ",
    "\n",
    ".",
    ",",
    ":",
    " or ",
    " not ",
    "answer is ",
    r"\boxed{",
    "}",
    "选",
    " is correct",
]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=10).map("".join))
def test_any_text_picks_only_offered_options_and_a_last_hedge_voids_it(text):
    assert chosen_letters(text, "D") <= set("ABCD")
    assert chosen_letter(f"{text}.\n\nSo the answer is B or C.") is None


@pytest.mark.full
@pytest.mark.parametrize(
    "piece", [*PIECES, "A, ", "answer: A x ", "A or ", "B. x\n", "B is correct. ", "if ", "(B) x ", "\n\nx"]
)
def test_time_is_linear_in_the_answers_length(piece):
    def seconds(chars):
        start = time.process_time()
        chosen_letter("B. " + piece * (chars // len(piece)) + "x")
        return time.process_time() - start

    # The best of three, since a garbage collection can fall into one.
    assert min(seconds(10_000) for _ in range(3)) < 30 * seconds(1_000) + 0.02
