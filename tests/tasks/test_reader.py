import hashlib
import json
import tracemalloc
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.errors import UserError
from contextpilot.grading.grader import check_gradable
from contextpilot.settings import Settings
from contextpilot.tasks.formats import json_rows
from tests.support.tasks import read_tasks

FORMATS = ["parquet", "jsonl", "json"]


def row(question="Which?", **changes):
    return {
        "prompt": [{"role": "system", "content": "Dropped."}, {"role": "user", "content": question}],
        "document_content": "The text.",
        "reward_model": {"style": "rule", "ground_truth": "B"},
        "data_source": "longbench_v2",
        "agent_name": "statelm_tool_agent",
        "ability": "qa",
        "extra_info": {"index": 0},
    } | changes


def save(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_text(json.dumps(rows, indent=1) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture
def read(tmp_path):
    return lambda rows, suffix="jsonl": read_tasks(save(tmp_path / f"t.{suffix}", rows), tmp_path / "store")


@pytest.mark.parametrize("suffix", FORMATS)
def test_the_published_layout(read, tmp_path, suffix):
    first, second, third = read([row(), row("Who?"), row(document_content="Another.")], suffix)
    assert (second.question, second.answer, second.source) == ("Who?", "B", "longbench_v2")
    assert second.origin == f"t.{suffix}, row 2"
    assert first.document == second.document
    assert (first.document.read(), third.document.read()) == ("The text.", "Another.")
    assert len(list((tmp_path / "store").iterdir())) == 2


@pytest.mark.parametrize("kind", [pa.large_string(), pa.dictionary(pa.int32(), pa.string())])
@pytest.mark.parametrize("use_dictionary", [True, False])
def test_any_parquet_encoding_of_the_documents(tmp_path, kind, use_dictionary):
    texts = ["one", "one", "two", "one", "three"]
    table = pa.Table.from_pylist([row()] * 5).drop_columns("document_content")
    table = table.append_column("document_content", pa.array(texts, kind))
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=4, use_dictionary=use_dictionary)
    assert [task.document.read() for task in read_tasks(tmp_path / "t.parquet", tmp_path)] == texts


def test_ids(read):
    extras = [{"instance_id": "../x", "example_id": "e"}, {"instance_id": None, "example_id": 0}, {"instance_id": ""}]
    tasks = read([*(row(extra_info=extra) for extra in extras), row("Other?", extra_info=None)])
    assert [task.id for task in tasks[:2]] == ["../x", "0"]
    assert tasks[2].id != tasks[3].id
    assert tasks[2].id == read([row()], "parquet")[0].id


def test_an_id_may_repeat_only_on_the_same_task(read):
    named = {"extra_info": {"instance_id": "x"}}
    assert len(read([row(**named), row(**named)])) == 2
    with pytest.raises(UserError, match=r"t\.jsonl, row 3: the id 'x' .* row 1"):
        read([row(**named), row(), row(document_content="Another.", **named)])


def test_a_number_is_an_answer(read):
    assert read([row(reward_model={"ground_truth": 0})])[0].answer == "0"


def test_thin_rows_are_relative_to_their_file_and_refs_are_absolute(tmp_path, monkeypatch):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/book.txt").write_bytes("\ufeffThe text.".encode())
    save(tmp_path / "set/t.jsonl", [row(document_content=None, document_path="book.txt"), row()])
    monkeypatch.chdir(tmp_path)
    thin, inline = read_tasks("set/t.jsonl", Path("store"))
    assert (thin.document.name, thin.document.path) == ("book.txt", tmp_path.resolve() / "set/book.txt")
    assert inline.document.path.is_absolute()
    assert (thin.id, thin.document.digest) == (inline.id, inline.document.digest)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(lead=st.sampled_from(["", "\ufeff", "\ufeff\ufeff", "\r\n"]), rest=st.text(), suffix=st.sampled_from(FORMATS))
def test_a_stored_document_reads_back_exactly(tmp_path_factory, lead, rest, suffix):
    folder, text = tmp_path_factory.mktemp("stored"), f"{lead}x\r\n\u2028{rest}"
    (task,) = read_tasks(save(folder / f"t.{suffix}", [row(document_content=text)]), folder)
    assert task.document.read() == text
    assert task.document.digest == hashlib.sha256(text.encode()).hexdigest()


def test_a_damaged_stored_document_is_written_again(read):
    read([row()])[0].document.path.write_text("The test.")
    assert read([row()])[0].document.read() == "The text."


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (row(document_content=None), "document is missing"),
        (row(document_content=""), "document.* is empty"),
        (row(document_content="\ufeff \n"), "document.* is empty"),
        (row(document_content=["text"]), "must be text"),
        (row(document_content="a\ud800"), "document.* lone surrogate"),
        (row(document_content=None, document_path="gone.txt"), r"gone\.txt: No such file"),
        (row(document_content=None, document_path="a\0"), "null character"),
        (row(" "), "question.* is empty"),
        (row(None), "question.* is missing"),
        (row("\udfff"), "question.* lone surrogate"),
        (row(prompt=["Which?"]), "list of messages"),
        (row(prompt=[{"role": "system", "content": "x"}]), "one user message"),
        (row(prompt=[{"role": "user", "content": "x"}] * 2), "one user message"),
        (row(reward_model=None), "answer.* is missing"),
        (row(reward_model={"ground_truth": float("nan")}), "answer.* is missing"),
        (row(reward_model={"ground_truth": " "}), "answer.* is empty"),
        (row(reward_model={"ground_truth": [["a", "b"]]}), "answer.* must be text"),
        (row(reward_model="B"), "must be an object"),
        (row(extra_info={"instance_id": "\ud800"}), "instance_id.* lone surrogate"),
        ({"text": "Which?"}, r"no known layout.*\['text'\]"),
        ({"question": "Which?"}, "answer.* is missing.*document is missing"),
        ([], "must be an object"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(read, bad, cause):
    with pytest.raises(UserError, match=rf"t\.jsonl, row 2: .*{cause}"):
        read([row(), bad])


def test_a_parquet_document_that_is_null_or_has_no_column(read):
    with pytest.raises(UserError, match="row 2: the document is missing"):
        read([row(), row(document_content=None)], "parquet")
    with pytest.raises(UserError, match="row 1: the document is missing"):
        read([{name: value for name, value in row().items() if name != "document_content"}], "parquet")


GOOD = json.dumps(row()).encode()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.parquet", None, "No such file"),
        ("t.xlsx", b"PK", "damaged"),
        ("t.jsonl.gz", b"\x1f\x8b cut off", "cannot be read"),
        ("t.xls", b"PK", r"\.parquet, \.jsonl, .*\.csv"),
        ("t.parquet", b"", "is empty"),
        ("t.parquet", b"PAR1 cut off", "cannot be read as parquet"),
        ("t.jsonl", b"\n\n", "no rows"),
        ("t.jsonl", GOOD + b"\n" + GOOD[:30], "row 2: cannot be read"),
        ("t.jsonl", GOOD + b'\n"\xff"', "row 2: it is not UTF-8"),
        ("t.jsonl", b"```json\n" + GOOD, "row 1: it is a comment or a Markdown fence"),
        ("t.json", b" [ ] ", "no rows"),
        ("t.json", b"[" + GOOD, "row 2: cannot be read"),
        ("t.json", b"[" + GOOD + b",]", "row 2: cannot be read"),
        ("t.json", b"[" + GOOD + b"] x", "trailing garbage"),
        ("t.json", b"[" + GOOD + b',"\xff"]', "row 2: it is not UTF-8"),
        pytest.param("t.json", b"[" * 100_000, "row 1: it is nested deeper", id="deep nesting"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read_tasks(tmp_path / name, tmp_path)


@pytest.mark.parametrize("read_chars", [1, 7, 1000])
@pytest.mark.parametrize("content", [b"\xef\xbb\xbf [\n%b ,\r\n%b ]\n", b"%b\n%b\n"])
def test_json_is_read_wherever_the_buffer_ends(tmp_path, monkeypatch, read_chars, content):
    monkeypatch.setattr(json_rows, "_READ_CHARS", read_chars)
    (tmp_path / "t.json").write_bytes(content % (GOOD, GOOD))
    assert [task.question for task in read_tasks(tmp_path / "t.json", tmp_path)] == ["Which?"] * 2


@pytest.mark.parametrize("suffix", FORMATS)
def test_large_documents_are_streamed(tmp_path, suffix):
    size, count = 1_000_000, 30
    path = save(tmp_path / f"t.{suffix}", [row(document_content=f"{n}" + "x" * size) for n in range(count)])
    tracemalloc.start()
    tasks = read_tasks(path, tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(tasks) == count
    assert peak < size * count / 2


def test_the_shipped_sample_loads_and_needs_no_judge(tmp_path):
    tasks = read_tasks(Path(__file__).parents[2] / "data/sample.jsonl", tmp_path)
    check_gradable(tasks, Settings())
    assert [task.answer for task in tasks] == ["B", "D", "A", "C"]
