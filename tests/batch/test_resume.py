import shutil
from pathlib import Path

import pytest

from tests.batch.rig import PASSES, row, selected, snapshot, summary, trial_file, with_passes, write_tasks
from tests.support.openai_server import SERVER_ERROR, OpenAIServer, error


def test_an_outage_in_the_fourth_trial_leaves_the_task_undecided_until_a_rerun(rig):
    rig.script.fail(("always", 3))
    outcome = rig.filter(code=3)
    assert selected() == ["once", "twice", "thrice"]
    assert summary()[-1] == ["always", "3", "3", "0", ""]
    assert "1 of the tasks are undecided" in outcome.out and "'always'" in outcome.out
    assert outcome.out.splitlines()[-1].startswith("=== inference done")
    failed = trial_file("always", 3)
    assert (failed["status"], failed["solved"], failed["reward"]) == ("error", None, None)

    rig.script.fail()
    assert rig.filter().played == [("always", 3)]
    assert summary()[-1] == ["always", "4", "4", "0", "1.0"]


def test_a_cut_off_or_damaged_trial_runs_again(rig):
    rig.filter()
    before = snapshot()
    whole = Path("results/once/trial_0.json").read_bytes()
    damage = {
        ("once", 0): whole[: len(whole) // 2],
        ("once", 1): b"",
        ("once", 2): whole,
        ("twice", 0): whole,
        ("twice", 1): b"\0\xff" * 99,
        ("twice", 2): b"[]",
        ("never", 0): before["never/trial_0.json"].replace(b'"solved":false', b'"solved":null'),
    }
    for (task_id, trial_idx), content in damage.items():
        Path(f"results/{task_id}/trial_{trial_idx}.json").write_bytes(content)
    Path("results/once/.0123.part").write_bytes(whole[:9])
    assert sorted(rig.filter().played) == sorted(damage)
    assert snapshot() == before


def test_another_run_is_refused_by_what_differs(rig):
    write_tasks([row("open", 1, answer="Paris")])
    with OpenAIServer() as judge:
        rig.filter(OPENAI_BASE_URL=judge.url, OPENAI_MODEL=judge.model)
    before = snapshot()
    Path("prompt.txt").write_text("Be brief.")
    changes = {
        "POLICY_MODEL": ("other", 'model (was "test-model", is "other")'),
        "TEMPERATURE": (0.5, "temperature (was 1.0, is 0.5)"),
        "MAX_ASSISTANT_TURNS": (9, "limits.turns (was 100, is 9)"),
        "ROLLOUT_SEED": (1, "seed (was 42, is 1)"),
        "CONTEXTPILOT_GRADER": ("exact", 'grader (was "auto", is "exact")'),
        "CONTEXTPILOT_SYSTEM_PROMPT_FILE": ("prompt.txt", "the system prompt"),
    }
    outcome = rig.filter(code=2, **{name: value for name, (value, _) in changes.items()})
    assert [words for _, words in changes.values() if words not in outcome.err] == []
    assert "top_p" not in outcome.err
    assert snapshot() == before and not outcome.played


def test_a_changed_task_is_refused_until_its_folder_is_deleted(rig):
    rig.filter()
    write_tasks([row("never", 0), row("once", 1, document="Another text."), row("twice", 2, answer="A")])
    err = rig.filter(code=2).err
    assert "row 2: the task 'once' has changed" in err and "its document." in err and "its question and answer." in err
    shutil.rmtree("results/once")
    shutil.rmtree("results/twice")
    assert {task_id for task_id, _ in rig.filter().played} == {"once", "twice"}


def test_more_tasks_more_trials_fewer_trials_and_another_band_are_fine(rig):
    rig.filter()
    write_tasks(with_passes({"new": 1} | PASSES), "moved.jsonl")
    rig.variables |= {"TRAIN_INDEX": "moved.jsonl", "N_CONCURRENT": 3, "OPENAI_MODEL": "unused"}
    played = rig.filter(N_TRIALS=5).played
    assert sorted(played) == sorted([*(("new", n) for n in range(5)), *((task_id, 4) for task_id in PASSES)])

    rig.server.requests.clear()
    rig.filter(N_TRIALS=2)
    assert selected() == ["new", "once"] and {line[1] for line in summary()[1:]} == {"2"}
    rig.filter(MIN_SOLVED=3, MAX_SOLVED=4)
    assert selected() == ["thrice", "always"] and not rig.server.requests


def test_a_first_attempt_that_got_no_answer_binds_nothing(rig):
    rig.script.intercept = lambda *_: SERVER_ERROR
    rig.filter(code=3, N_TRIALS=2)
    rig.script.fail()
    assert len(rig.filter(N_TRIALS=2, TEMPERATURE=0.5).played) == 10
    assert "was 0.5, is 1.0" in rig.filter(code=2).err


@pytest.mark.parametrize(("reply", "words"), [(SERVER_ERROR, "are unscored"), (error(401, "Revoked."), "401")])
def test_an_outage_stops_the_run_and_keeps_the_earlier_selection(rig, reply, words):
    rig.filter(N_TRIALS=2)
    before = snapshot(pattern="s*.*")
    write_tasks(with_passes(PASSES | {f"more{number}": 1 for number in range(40)}))
    rig.script.intercept = lambda *_: reply
    outcome = rig.filter(code=2, N_TRIALS=2, N_CONCURRENT=2)
    assert words in outcome.err and len(outcome.played) <= 24 and "inference done" not in outcome.out
    assert snapshot(pattern="s*.*") == before and before.keys() == {"selected.parquet", "summary.csv"}


def test_trials_of_an_unknown_run_are_not_adopted(rig):
    rig.filter(N_TRIALS=2)
    Path("results/run.json").write_text("{")
    assert "run.json is damaged" in rig.filter(code=2).err
    Path("results/run.json").unlink()
    assert "no run.json" in rig.filter(code=2).err


def test_an_input_that_changes_during_the_run_gives_no_selection(rig):
    rig.script.intercept = lambda *_: write_tasks([row("once", 1, answer="A")])
    assert "has changed during the run" in rig.filter(code=2, N_TRIALS=2).err
    assert not Path("results/selected.parquet").exists()


def test_a_grader_of_ones_own_grades_letters_too_and_is_part_of_the_run(rig):
    own = "tests.support.own_strategies:always"
    write_tasks([row("never", 0), row("once", 1)])
    rig.filter(N_TRIALS=2)
    assert "--regrade" in rig.filter(code=2, N_TRIALS=2, CONTEXTPILOT_GRADER=own).err
    rig.score("results", "--regrade", "--out", "regraded", CONTEXTPILOT_GRADER=own)
    assert [[line[2] for line in summary(folder)[1:]] for folder in ("results", "regraded")] == [["0", "1"], ["2", "2"]]
    assert f'was "{own}", is null' in rig.filter(code=2, N_TRIALS=2, RESULTS_DIR="regraded").err
