"""A server that refuses some tasks is not down."""

import pytest

from contextpilot.errors import UserError
from contextpilot.rollout.tree import Failure
from contextpilot.rollout.unscored import UnscoredGuard
from contextpilot.settings.services import UnscoredSettings
from tests.batch.rig import QUICK, row, selected, with_passes, write_tasks
from tests.support.openai_server import SERVER_ERROR, OpenAIServer, error, honest_judge

REFUSAL = error(400, "This prompt is not allowed.\x1b[2J", code="content_filter")
STRICT = ("contextpilot.unscored.minimum=2", "contextpilot.unscored.window=2")


def test_refused_tasks_stop_no_run_come_last_and_are_listed(rig):
    replies = {"bad1": REFUSAL, "bad2": REFUSAL, "down": SERVER_ERROR}
    rig.script.intercept = lambda task_id, _: replies.get(task_id)
    passes = {"bad1": 1, "bad2": 1, "good": 1}
    write_tasks(with_passes(passes))
    for _ in range(2):
        out = rig.filter(*STRICT, code=3, N_TRIALS=2).out
        assert selected() == ["good"] and "refused trials of 2 of the 3 tasks" in out and "Every trial" not in out
    listed = [line for line in out.splitlines() if line.startswith("  'bad")]
    assert len(listed) == 2 and all("This prompt is not allowed." in line for line in listed) and "\x1b" not in out
    assert listed[0] in rig.score("results", code=3).out

    write_tasks(with_passes(passes | {"down": 1}))
    rig.filter(code=3, N_TRIALS=2)
    write_tasks(with_passes(passes | {"down": 1, "new": 1}))
    played = rig.filter(code=3, N_TRIALS=2, N_CONCURRENT=1).played
    assert [task_id for task_id, _ in played[::2]] == ["new", "down", "bad1", "bad2"]


def test_an_evaluation_in_which_everything_is_refused_says_so(rig):
    rig.script.intercept = lambda *_: REFUSAL
    out = rig.run("eval", *QUICK, *STRICT, "contextpilot.agent.gating=false", code=3).out
    assert "Every trial was refused" in out and "'always', by the policy" in out and "set-up" not in out


def test_regrading_goes_on_past_answers_that_the_judge_refuses(rig):
    write_tasks([row("bad", 1, answer="Paris"), row("good", 1, answer="Paris")])
    rig.filter(CONTEXTPILOT_GRADER="exact")
    with OpenAIServer(lambda request: REFUSAL if "bad" in request.prompt else honest_judge(request)) as judge:
        variables = {"OPENAI_BASE_URL": judge.url, "OPENAI_MODEL": judge.model}
        out = rig.score("results", "--regrade", "--out", "judged", *STRICT, code=3, **variables).out
    assert "'bad', by the judge" in out and selected("judged/selected.parquet") == ["good"]


def test_the_guard_stops_on_refusals_only_when_a_whole_window_has_nothing_else():
    refused, down = Failure(service="judge", problem="too long", refused=True), Failure(service="judge", problem="500")
    guard = UnscoredGuard(UnscoredSettings())
    guard.record([*[refused] * 199, None, *[refused] * 199])
    with pytest.raises(UserError, match=r"refused all of the last 200 episodes.*too long"):
        guard.record([refused])
    with pytest.raises(UserError, match="20 of the last 20"):
        UnscoredGuard(UnscoredSettings()).record([down, *[refused] * 9] * 20)
