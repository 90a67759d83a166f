"""Folders, globs, compressed files and workbooks, and outputs that must cost no file."""

import gzip
import json
import shutil

import openpyxl
import pyarrow as pa
import pytest

from contextpilot.cli.main import main
from contextpilot.errors import UserError
from contextpilot.settings import SynthSettings
from contextpilot.tasks.convert import convert
from contextpilot.tasks.reader import stream_tasks
from contextpilot.tasks.selection import write_selection
from contextpilot.tasks.synth.generate import write_synthetic_tasks
from tests.support.tasks import read_tasks

HEADER = ["id", "question", "answer", "document"]


def line(name):
    return json.dumps(dict(zip(HEADER, (name, "Which?", "B", "Text."), strict=True))).encode() + b"\n"


@pytest.fixture
def ids(tmp_path):
    return lambda source: [task.id for task in read_tasks(tmp_path / source, tmp_path / "store")]


@pytest.fixture
def shards(tmp_path):
    paths = [tmp_path / f"set[1]/data/train-0000{number}-of-00002.parquet" for number in (0, 1)]
    for path, name in zip(paths, "ab", strict=True):
        (tmp_path / f"{name}.jsonl").write_bytes(line(name))
        convert(tmp_path / f"{name}.jsonl", path)
    (tmp_path / "set[1]/README.md").write_text("A data set.")
    (tmp_path / "set[1]/dataset_infos.json").write_text("{}")
    return paths


@pytest.mark.parametrize("source", ["set[1]", "set[1]/data", "set[1]/data/train-*", "set[1]/**/*.parquet"])
def test_a_folder_or_a_glob_gives_all_its_shards(tmp_path, shards, ids, source):
    assert ids(source) == ["a", "b"]
    write_selection(tmp_path / source, ["b"], tmp_path / "chosen.parquet")
    assert ids("chosen.parquet") == ["b"]


def test_a_source_that_is_empty_or_mixes_splits_is_refused(shards, ids):
    with pytest.raises(UserError, match="No task file matches"):
        ids("set[1]/*.csv")
    shutil.copy(shards[0], shards[0].with_name("validation-00000-of-00001.parquet"))
    with pytest.raises(UserError, match="several splits: train, val"):
        ids("set[1]")


def test_compressed_files(tmp_path, ids):
    (tmp_path / "t.jsonl.gz").write_bytes(gzip.compress(line("a")) + gzip.compress(line("b")))
    (tmp_path / "t.json.zst").write_bytes(pa.compress(b"[%b,%b]" % (line("a"), line("b")), "zstd", asbytes=True))
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(f"{','.join(HEADER)}\na,Q,B,T.\nb,Q,B,T.".encode("utf-16")))
    assert ids("t.jsonl.gz") == ids("t.json.zst") == ids("t.csv.gz") == ["a", "b"]
    (tmp_path / "cut.jsonl.gz").write_bytes(gzip.compress(line("a"))[:-8])
    with pytest.raises(UserError, match="cannot be read"):
        ids("cut.jsonl.gz")


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (["My tasks"], HEADER, [1, "When?", 1871, "Text."], [], [2, "Who?", "['a', 'b']", "Text."]):
        book.active.append(row)
    book.save(path := tmp_path / "t.xlsx")
    assert [(task.id, task.answers) for task in read_tasks(path, tmp_path)] == [("1", ("1871",)), ("2", ("a", "b"))]
    book.active["C3"].number_format, book.active["D5"] = "0%", "x" * 32_767
    book.save(path)
    with pytest.raises(UserError, match=r"(?s)line 3.*Store it as text.*line 5.*cut at Excel's limit"):
        read_tasks(path, tmp_path)


@pytest.mark.parametrize("source", ["novel", "novel/Data", "novel/Data/Free", "novel/Data/Free/B00.json"])
def test_novelqa_as_published(tmp_path, source):
    question = {
        "Aspect": "times",
        "Question": "How often?",
        "Options": {"A": "1", "B": "2"},
        "Answer": "2",
        "Gold": "B",
    }
    for name, text in {"Data/Free/B00.json": json.dumps({"Q1": question}), "Books/Free/B00.txt": "Twice."}.items():
        (tmp_path / "novel" / name).parent.mkdir(parents=True)
        (tmp_path / "novel" / name).write_text(text)
    write_selection(tmp_path / source, ["B00-Q1"], tmp_path / "chosen.parquet")
    for path in (source, "chosen.parquet"):
        (task,) = read_tasks(tmp_path / path, tmp_path)
        assert (task.id, task.answer, task.category, task.document.read()) == ("B00-Q1", "B", "times", "Twice.")


def test_the_user_names_the_columns(tmp_path, ids, capsys):
    (source := tmp_path / "t.csv").write_text("Nr,Frage,Antwort,Text,answer\n7,Wer?,Maren,Sie war es.,no\n")
    columns = {"id": "Nr", "question": "Frage", "answer": "Antwort", "document": "Text"}
    flags = [f"--column={field}={name}" for field, name in columns.items()]
    assert main(["data", "check", str(source)]) == 2
    assert "Nr,Frage,Antwort" in capsys.readouterr().err
    assert main(["data", "convert", str(source), str(tmp_path / "converted.parquet"), *flags]) == 0
    write_selection(source, ["7"], tmp_path / "chosen.parquet", columns)
    for name in ("converted.parquet", "chosen.parquet"):
        (task,) = read_tasks(tmp_path / name, tmp_path)
        assert (task.id, task.question, task.answer, task.document.read()) == ("7", "Wer?", "Maren", "Sie war es.")
    with pytest.raises(UserError, match="'Loesung', named for `answer`, is missing"):
        list(stream_tasks(source, tmp_path, columns=columns | {"answer": "Loesung"}))


def test_convert_keeps_the_inputs_shards(shards):
    before, folder = shards[1].read_bytes(), shards[1].parent
    for source, out, cause in [
        (shards[0], shards[1], "another shard"),
        (folder, shards[1], "would replace the input"),
        (folder / "*.parquet", folder / "all.parquet", "would become one of the shards"),
    ]:
        with pytest.raises(UserError, match=cause):
            convert(source, out)
    assert shards[1].read_bytes() == before and sorted(folder.iterdir()) == shards


def test_converted_splits_whose_ids_restart_are_not_taken_for_one_another(tmp_path):
    for split in ("train", "val"):
        (source := tmp_path / f"{split}.csv").write_text(f"id,question,answer,document\n0,Which {split}?,Mine,A text.")
        convert(source, tmp_path / f"data/{split}.parquet")
    with pytest.raises(UserError, match="another shard"):
        convert(tmp_path / "data/train.parquet", tmp_path / "data/val.parquet")


def test_convert_replaces_its_earlier_output_and_sets_anything_else_aside(tmp_path, shards, ids):
    (out := tmp_path / "out.parquet").write_text("Mine.")
    for name in "ab":
        convert(tmp_path / f"{name}.jsonl", out)
        convert(out, tmp_path / "again.parquet" if name == "a" else tmp_path / "out2.parquet")
    convert(out, tmp_path / "out2.parquet")
    assert ids("out.parquet") == ["b"]
    assert [path.read_text() for path in tmp_path.glob("*.backup-*")] == ["Mine."]


def test_synth_replaces_its_earlier_output_and_sets_anything_else_aside(tmp_path, shards):
    shutil.copy(shards[0], tmp_path / "train.parquet")
    for seed in (1, 2):
        write_synthetic_tasks(tmp_path, SynthSettings(seed=seed, train_tasks=2, val_tasks=2), 400)
    assert [path.read_bytes() for path in tmp_path.glob("*.backup-*")] == [shards[0].read_bytes()]
