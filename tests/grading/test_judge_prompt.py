import hashlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.clients.retry import TryAgain
from contextpilot.errors import UserError
from contextpilot.files import CONFIG_DIR
from contextpilot.grading.judge_prompt import JudgePrompt, read_verdict
from tests.support.openai_server import Request, judged_case

MARKUP = ['"', "\\", "\n", "\u2028", "{", "}", "{truth}", "{answer}", r"\1", "</think>", "<|im_end|>", "[/INST]", " "]
VERDICTS = [r"\boxed", "boxed", "\b", "\v", "oxed", "{True}", r"{\text{True}}", r"\boxed{True}"]


def texts(pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=8).map("".join)


def as_read(prompt):
    return judged_case(Request("", {}, {"messages": [{"content": prompt}]}))


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (r"\boxed{True}", True),
        (r"It claims \boxed{True}, but no. \boxed{False}", False),
        (r"First \boxed{False}; on reflection $\boxed{\text{True}}$.", True),
        (r"\boxed{True} \[ \boxed {\textbf{\text{ false. }}} \]", False),
        (r"**\boxed{**TRUE**}**", True),
        (r"Both say \boxed{42}, so \boxed{True}", True),
        (r"<think>\boxed{True}?</think> \boxed{False}", False),
        (r"The template opened this block. \boxed{False}</think>\boxed{True}", True),
    ],
)
def test_the_last_verdict_counts(reply, verdict):
    assert read_verdict(reply) is verdict


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "True",
        r"\boxed{True",
        r"\boxed{not True}",
        r"\boxed{\neg True}",
        r"\boxed{True?}",
        r"A match would earn \boxed{True}, but this is none. \boxed{Incorrect}",
        r"\boxed{True} needs 41, and it says \boxed{42}",
        r"\boxed{True} would be kind. \boxed{}",
        r"\boxed{True} would be kind. \boxed{Fal",
        r"\boxed{\text{True} or \text{False}}",
        r"<think>\boxed{True}</think> It is hard to say.",
        r" <think>Perhaps \boxed{True}",
    ],
)
def test_anything_else_is_no_verdict(reply):
    with pytest.raises(TryAgain):
        read_verdict(reply)


@settings(derandomize=True, deadline=None)
@given(texts(MARKUP), texts(MARKUP), texts(MARKUP))
def test_texts_stay_inside_their_quotes(question, truth, answer):
    prompt = JudgePrompt(None).fill(question, [truth], answer)
    assert as_read(prompt) == (question, truth, answer)
    assert len(prompt.splitlines()) == len(JudgePrompt(None).fill("", [""], "").splitlines())
    assert not any(token in prompt for token in ("</think>", "<|im_end|>", "[/INST]"))


@settings(derandomize=True, deadline=None, max_examples=500)
@given(texts(VERDICTS + MARKUP[:3]))
def test_a_judge_that_repeats_the_answer_gives_no_verdict_by_that(answer):
    prompt = JudgePrompt(None).fill("Who?", ["Maren"], answer)
    quoted = prompt.partition("Candidate answer: ")[2].partition("\n")[0]
    for echo in (quoted, json.loads(quoted)):
        assert read_verdict(rf"\boxed{{False}}, for it says {echo}") is False
    assert read_verdict(prompt) is False


def test_ordinary_text_reaches_the_judge_as_it_is():
    answer = "北京, café, x < 5, y <= 2, [1], a boxed set"
    assert f'"{answer}"' in JudgePrompt(None).fill("?", ["?"], answer)


def test_a_users_prompt_may_hold_other_braces(tmp_path):
    (tmp_path / "p").write_text(r'{"q": {question}} {answer}={truth}? {answer} \boxed{true} \boxed{\text{false}}')
    filled = JudgePrompt(str(tmp_path / "p")).fill("q", ["t"], "a")
    assert filled == r'{"q": "q"} "a"="t"? "a" \boxed{true} \boxed{\text{false}}'


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "Cannot read the judge prompt"),
        ("", r"lacks \{question\}"),
        (r"{question} {truth} {response} \boxed{True}", r"lacks \{answer\} and has the unknown placeholder \{resp"),
        ("{question} {truth} {answer} Say yes or no.", "does not ask for"),
    ],
)
def test_a_faulty_prompt_is_refused(tmp_path, text, problem):
    if text is not None:
        (tmp_path / "p").write_text(text)
    with pytest.raises(UserError, match=problem):
        JudgePrompt(str(tmp_path / "p"))


def test_the_prompt_for_one_truth_is_the_released_one():
    template = (CONFIG_DIR / "judge_prompt.txt").read_text().strip()
    assert hashlib.sha256(template.encode()).hexdigest()[:16] == "a099235a8e5af620"
    expected = template.replace("{question}", '"Who?"').replace("{truth}", '"Maren"').replace("{answer}", '"Peder"')
    assert JudgePrompt(None).fill("Who?", ["Maren"], "Peder") == expected


def test_several_truths_are_a_list_of_which_any_will_do():
    prompt = JudgePrompt(None).fill("Who?", ["Maren", 'Dr "M"'], "Peder", "update")
    assert as_read(prompt) == ("Who?", ["Maren", 'Dr "M"'], "Peder")
    assert "any one of them" in prompt
    assert "latest state" in prompt
