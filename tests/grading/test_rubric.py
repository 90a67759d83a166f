from contextlib import aclosing
from dataclasses import replace

import pytest

from contextpilot.errors import UserError
from contextpilot.files import CONFIG_DIR
from contextpilot.grading.grader import check_gradable, needs_judge
from contextpilot.grading.rubric import GUIDED
from contextpilot.settings import Settings
from tests.grading.test_grader import grader_of, task
from tests.support.openai_server import OpenAIServer


def with_rubric(answer, rubric, row=1):
    return replace(task(answer, row), rubric=rubric)


@pytest.mark.parametrize(
    ("truth", "rubric", "answer", "right"),
    [
        ("F", "A-F", "(f) Paris", True),
        ("F", "A-F", "Answer: F", True),
        ("F", "A-F", "E or F", False),
        ("A", "A-F", "A or E", False),
        ("B", "A-F", "B. I, Robot", True),
        ("I", "A-J", "I think so", False),
    ],
)
async def test_any_number_of_options_is_graded_by_rule(truth, rubric, answer, right):
    assert await grader_of().is_correct(with_rubric(truth, rubric), answer) == right


async def test_a_one_letter_truth_of_an_open_task_is_no_choice():
    vitamin = with_rubric("C", "open")
    assert needs_judge([vitamin], Settings())
    assert not await grader_of(grader="exact").is_correct(vitamin, "C. difficile")
    with OpenAIServer(lambda _: r"\boxed{True}") as server:
        async with aclosing(grader_of(judge={"base_url": server.url, "model": server.model})) as grader:
            assert await grader.is_correct(vitamin, "Vitamin C")


@pytest.mark.parametrize("own_prompt", [False, True])
async def test_each_rubric_has_its_own_guidance_and_its_own_cached_verdict(tmp_path, own_prompt):
    (tmp_path / "p").write_text(r"Mine: {question} {truth} {answer} \boxed{}")
    guidance = [(CONFIG_DIR / "judge_guidance" / f"{name}.txt").read_text().strip() for name in GUIDED]
    with OpenAIServer(lambda request: rf"\boxed{{{guidance[0] in request.prompt}}}") as server:
        judge = {"base_url": server.url, "model": server.model, "prompt_file": f"{tmp_path}/p" if own_prompt else None}
        async with aclosing(grader_of(judge=judge)) as grader:
            verdicts = [await grader.is_correct(with_rubric("7", name), "8") for name in ("", *GUIDED, "open", *GUIDED)]
    assert verdicts == [False, True, False, False, False] * 2
    plain, *guided = (request.prompt for request in server.requests)
    assert plain.startswith("Mine") == own_prompt
    for prompt, text in zip(guided, guidance, strict=True):
        assert prompt.startswith(plain)
        assert text in prompt


async def test_exact_match_takes_a_plain_abstention_only_where_one_is_wanted():
    grader, truth = grader_of(grader="exact"), "You never mentioned a hamster."
    assert await grader.is_correct(with_rubric(truth, "abstention"), "I don’t know.")
    assert not await grader.is_correct(with_rubric(truth, "abstention"), "Biscuit")
    assert not await grader.is_correct(with_rubric(truth, "open"), "I don't know.")


def test_a_bad_rubric_names_its_row():
    with pytest.raises(UserError, match=r"(?s)row 1: .*'tempral'.*temporal.*row 2: .*letter from A to D"):
        check_gradable([with_rubric("7", "tempral"), with_rubric("E", "A-D", row=2)], Settings(grader="exact"))


def test_a_task_with_no_answer_needs_no_judge():
    assert not needs_judge([task("")], Settings())
