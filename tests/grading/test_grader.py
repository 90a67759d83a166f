from pathlib import Path

import pytest

from contextpilot.errors import UserError
from contextpilot.grading.grader import check_gradable, make_grader
from contextpilot.tasks.task import DocumentRef, Task


def task(answer, row=1):
    return Task("id", "Who?", DocumentRef("d", Path("d"), ""), answer, "test", f"train.parquet, row {row}")


@pytest.mark.parametrize("kind", ["auto", "exact"])
async def test_a_letter_is_matched_by_rule_under_either_kind(kind):
    grader = make_grader(kind)
    assert await grader.is_correct(task("A"), "A. Paris")
    assert not await grader.is_correct(task("A"), "B")
    assert not await grader.is_correct(task("A"), "")


async def test_an_open_answer_is_graded_on_its_words():
    grader = make_grader("exact")
    assert await grader.is_correct(task("assistant manager"), "the assistant manager")
    assert not await grader.is_correct(task("manager"), "the assistant manager")


async def test_auto_never_falls_back_to_exact_match():
    with pytest.raises(UserError, match="CONTEXTPILOT_GRADER=exact"):
        await make_grader("auto").is_correct(task("Oslo"), "Oslo")


def test_the_check_names_the_first_open_answer():
    tasks = [task("B"), task("Oslo", row=2), task("E", row=3)]
    check_gradable(tasks, "exact")
    check_gradable(tasks[:1], "auto")
    with pytest.raises(UserError, match=r"train\.parquet, row 2 \(and 1 more\).*CONTEXTPILOT_GRADER=exact"):
        check_gradable(tasks, "auto")
