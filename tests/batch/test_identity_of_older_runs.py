from contextpilot.batch.identity import grading
from contextpilot.settings import Settings
from contextpilot.settings.identity import differences


def test_a_run_from_before_users_had_graders_does_not_continue_with_one():
    assert differences({}, grading([], Settings())) == []
    assert differences({}, grading([], Settings(grader="mine:grade"))) == [
        'contextpilot.grader (your own) (was null, is "mine:grade")'
    ]
