"""A run replaces its own earlier output, and nothing else."""

import hashlib
from pathlib import Path

import pytest

from tests.batch.rig import QUICK, row, selected, snapshot, write_tasks

EVAL = ("eval", *QUICK, "contextpilot.agent.gating=false")
MINE = "my,own\n"


@pytest.fixture(autouse=True)
def one_task(rig):
    write_tasks([row("once", 1)])
    rig.variables["N_TRIALS"] = 2


def plant(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(MINE)


@pytest.mark.parametrize("name", ["summary.csv", "selected.parquet", "run.json", "run.tasks.jsonl", "evaluation.json"])
def test_a_folder_in_which_a_users_file_has_an_outputs_name_is_refused(rig, name):
    plant(f"results/{name}")
    outcome = rig.run(*EVAL, code=2) if name == "evaluation.json" else rig.filter(code=2)
    assert name in outcome.err and snapshot() == {name: MINE.encode()}


def test_score_refuses_such_a_folder_too(rig):
    rig.filter()
    plant("mine/summary.csv")
    assert "summary.csv" in rig.score("results", "--out", "mine", code=2).err
    assert snapshot("mine") == {"summary.csv": MINE.encode()}


def test_other_files_in_the_results_folder_stay(rig):
    names = (".lock", ".documents/letter.txt", ".documents/unused.txt", "once/.film.part", "films/.0123.part")
    plant(*(f"results/{name}" for name in names))
    thin = [row(name, 1, document_path=f"results/.documents/{name}.txt") for name in ("unused", "letter")]
    write_tasks([*thin, row("once", 1, document="Inline.")])
    Path("ids.txt").write_text("letter\nonce\n")
    rig.filter(INSTANCES_FILE="ids.txt")
    after = snapshot()
    assert {name: after.get(name) for name in names} == dict.fromkeys(names, MINE.encode())
    assert f".documents/{hashlib.sha256(b'Inline.').hexdigest()}.txt" not in after


def test_output_index_replaces_its_own_selection_and_sets_any_other_file_aside(rig):
    plant("val.jsonl")
    outcome = rig.filter(OUTPUT_INDEX="val.jsonl")
    assert "val.jsonl.backup-1" in outcome.out + outcome.err and selected("val.jsonl") == ["once"]
    rig.filter(OUTPUT_INDEX="val.jsonl", MIN_SOLVED=2, MAX_SOLVED=2)
    rig.score("results", MIN_SOLVED=1)
    assert [path.name for path in Path().glob("*val.jsonl*") if path.read_text() != MINE] == ["val.jsonl"]

    edited = Path("val.jsonl").read_text().replace("lantern", "lamp")
    Path("val.jsonl").write_text(edited)
    rig.score("results")
    assert [Path(f"val.jsonl.backup-{number}").read_text() for number in (1, 2)] == [MINE, edited]


@pytest.mark.parametrize("name", ["kept.parquet", "kept.jsonl", "kept.json"])
def test_an_empty_selection_from_before_digests_were_kept_is_replaced(rig, name):
    assert "is empty" in rig.filter(OUTPUT_INDEX=name, MIN_SOLVED=0, MAX_SOLVED=0).out
    Path("results/.selections").unlink()
    rig.filter(OUTPUT_INDEX=name)
    assert selected(name) == ["once"] and not list(Path().glob("*.backup-*"))


def test_a_report_that_the_user_has_replaced_is_set_aside(rig):
    rig.run(*EVAL)
    plant("results/evaluation.csv")
    rig.run(*EVAL)
    assert snapshot(pattern="*.backup-*") == {"evaluation.csv.backup-1": MINE.encode()}


def test_a_selection_is_written_beside_shards_that_a_glob_names(rig):
    write_tasks([row("once", 1)], "part-0.jsonl")
    rig.filter(TRAIN_INDEX="*[0-9a-f].jsonl", OUTPUT_INDEX="kept.jsonl")
    assert selected("kept.jsonl") == ["once"]
