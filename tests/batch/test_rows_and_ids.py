import os
import unicodedata
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.batch.names import is_name_of, name_folders
from contextpilot.batch.results import read_trials
from contextpilot.documents import cache as library
from contextpilot.tasks.writer import write_rows
from tests.batch.rig import row, selected, summary, write_tasks
from tests.support.tasks import read_tasks

ORDINARY = ["66fcffd9bb02136c067c94c5", "Q-1.2_b", "问题 7", "doc.txt"]
ODD = ["../x", "a/b", "a_b", "..", "/abs", "=1+1", "'=1+1", "@a", "x" * 5000, "Task", "task", "a\nb", 'a,"b"']
OURS = ["summary.csv", "RUN.JSON", "run.tasks.jsonl", "selected.parquet", ".lock", ".documents"]


def test_any_id_stays_inside_the_folder_apart_and_text(rig):
    ids = ORDINARY + ODD + OURS
    write_tasks([row(task_id, 1) for task_id in ids])
    rig.filter(N_TRIALS=2, RESULTS_DIR="deep/results")
    assert (sorted(os.listdir()), os.listdir("deep")) == (["deep", "tasks.jsonl"], ["results"])
    names = [path.parent.name for path in Path("deep/results").glob("*/trial_0.json")]
    assert len({name.lower() for name in names}) == len(ids) and set(ORDINARY) < set(names)
    assert Counter(trial.instance_id for trial in read_trials(Path("deep/results"))) == dict.fromkeys(ids, 2)
    cells = [line[0] for line in summary("deep/results")[1:]]
    assert [cell.removeprefix("'") for cell in cells] == ids and not any(cell[0] in "=@" for cell in cells)
    assert selected("deep/results/selected.parquet") == ids
    assert not rig.filter(N_TRIALS=2, RESULTS_DIR="deep/results").played


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.text("aAsSßéÉe\u0301./~ \\\0=", min_size=1, max_size=3) | st.text(min_size=1), unique=True))
def test_names_given_in_two_rounds_never_meet_on_a_disk_that_ignores_case(ids):
    names = name_folders(ids[::2], ())
    names |= name_folders(ids[1::2], names.values())
    assert len({unicodedata.normalize("NFD", name).casefold() for name in names.values()}) == len(ids)
    for task_id, name in names.items():
        assert Path(name).name == name and name[0] != "." and len(name.encode()) <= 255 and is_name_of(name, task_id)


def test_thin_rows_stay_thin_and_find_their_documents(rig):
    Path("data/texts").mkdir(parents=True)
    Path("data/texts/one.txt").write_text("The lantern is red.")
    write_tasks([row(name, 1, document_path="texts/one.txt") for name in "ab"], "data/thin.jsonl")
    rig.filter(N_TRIALS=2, TRAIN_INDEX="data/thin.jsonl", OUTPUT_INDEX="far/away/kept.parquet")
    assert pq.read_table("far/away/kept.parquet")["document_content"].null_count == 2
    tasks = read_tasks("far/away/kept.parquet", Path("unused"))
    assert [task.document.read() for task in tasks] == ["The lantern is red."] * 2


def test_a_missing_or_empty_document_names_its_row(rig):
    absent = {name: value for name, value in row("b", 1).items() if name != "document_content"}
    write_tasks([row("a", 1), absent, row("c", 1) | {"document_content": " "}, row("d", 1, document_path="gone.txt")])
    outcome = rig.filter(code=2)
    problems = [line for line in outcome.err.splitlines() if "document" in line]
    assert [f"row {number}:" in line for number, line in enumerate(problems, start=2)] == [True] * 3
    assert not outcome.played and not Path("results").exists()


def test_a_document_is_indexed_once_wherever_its_rows_stand(rig, monkeypatch):
    built, build = [], library.build_document
    monkeypatch.setattr(library, "build_document", lambda *given: built.append(given[1]) or build(*given))
    write_tasks([row(f"t{number}", 1, document=f"Text {number % 4}.") for number in range(12)])
    rig.filter("contextpilot.documents.cached_documents=1", N_TRIALS=2, N_CONCURRENT=3)
    assert sorted(built) == [f"Text {number}." for number in range(4)]


def test_a_shard_stores_only_its_own_documents(rig):
    Path("ids.txt").write_text("twice")
    stored = set()
    rig.script.intercept = lambda *_: stored.update(path.read_text() for path in Path("results/.documents").iterdir())
    rig.filter(INSTANCES_FILE="ids.txt")
    assert stored == {"The lantern of task twice is red."}


@pytest.mark.full
def test_rows_with_10_mb_documents_give_bounded_row_groups_that_training_reads(rig):
    texts = [f"Book {number}. " + "The keeper counted the ships.\n" * 340_000 for number in range(2)]
    write_rows((row(f"t{number}", 1, document=text) for number, text in enumerate(texts)), Path("large.parquet"))
    rig.filter(TRAIN_INDEX="large.parquet")
    file = pq.ParquetFile("results/selected.parquet")
    assert max(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups)) < 16 << 20
    tasks = read_tasks("results/selected.parquet", Path("documents"))
    assert [task.document.read() == text for task, text in zip(tasks, texts, strict=True)] == [True] * 2
    assert sum(path.stat().st_size for path in Path("results").rglob("*") if path.suffix != ".parquet") < 1 << 20
