import pytest

from contextpilot.checklist import FAILED, Checklist, refuse_any
from contextpilot.errors import Problems


def test_a_check_is_skipped_for_a_failed_input_an_earlier_failure_or_an_invalid_setting():
    checks = Checklist()
    failed = checks.run("first", refuse_any, ["broken"])
    checks.refuse("contextpilot.limits.turns", "too few")
    assert checks.run("input", str, failed) is FAILED
    assert checks.run("after", str, 1, after=[failed]) is FAILED
    assert checks.run("section", str, 1, needs=["contextpilot.limits"]) is FAILED
    assert checks.run("sibling", str, 1, needs=["contextpilot.limits.turn_tokens"], after=[None]) == "1"
    with pytest.raises(Problems) as found:
        checks.stop_on_problems()
    assert (found.value.problems, found.value.skipped) == (["broken", "too few"], ["input", "after", "section"])


def test_a_misspelt_key_does_not_count_as_valid():
    with pytest.raises(KeyError, match=r"contextpilot\.limit"):
        Checklist().run("a check", str, FAILED, needs=["contextpilot.limit"])
    with pytest.raises(KeyError, match="the model"):
        Checklist().refuse("the model")
