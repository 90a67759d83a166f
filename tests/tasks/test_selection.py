import csv
import datetime
import json
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.errors import UserError
from contextpilot.tasks.selection import write_selection
from tests.support.tasks import read_tasks

FORMATS = ["parquet", "jsonl", "json"]


def row(number, **changes):
    return {
        "mine": {"tags": ["a", "é"], "score": number / 2},
        "document_content": f"Text {number}.",
        "prompt": [{"role": "system", "content": "Kept."}, {"role": "user", "content": "Which?"}],
        "reward_model": {"ground_truth": "B"},
        "extra_info": {"instance_id": f"t{number}"},
    } | changes


def save(path, rows):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_text(json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))
    return path


def load(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    text = path.read_text()
    return json.loads(text) if path.suffix == ".json" else list(map(json.loads, text.splitlines()))


def tasks_of(path):
    tasks = read_tasks(path, path.parent / "store")
    return [(task.id, task.question, task.answer, task.document.name, task.document.read()) for task in tasks]


def assert_all_but_the_first_survive(source, out):
    _, *wanted = tasks_of(source)
    assert write_selection(source, {task[0] for task in wanted}, out) == len(wanted)
    assert tasks_of(out) == wanted


@pytest.mark.parametrize("into", FORMATS)
@pytest.mark.parametrize("suffix", FORMATS)
def test_the_chosen_rows_keep_their_columns_and_order(tmp_path, suffix, into):
    source, out = save(tmp_path / f"in.{suffix}", list(map(row, range(5)))), tmp_path / f"new/out.{into}"
    assert write_selection(source, ["t4", "t0", "t2"], out) == 3
    assert json.dumps(load(out)) == json.dumps([row(0), row(2), row(4)])
    assert write_selection(source, [], out) == 0
    assert load(out) == []
    assert into != "parquet" or pq.read_schema(out).names == list(row(0))


def test_parquet_keeps_its_types_and_metadata_and_can_become_json(tmp_path):
    rows = [row(number) for number in range(2)]
    table = pa.Table.from_pylist(rows).drop_columns("document_content")
    for name, values, kind in [
        ("document_content", ["One.", "Two."], pa.large_string()),
        ("when", [datetime.datetime(2024, 1, 2)] * 2, pa.timestamp("ms", "UTC")),
        ("kind", ["a", "b"], pa.dictionary(pa.int8(), pa.string())),
        ("raw", [b"\xff"] * 2, pa.binary()),
        ("pairs", [[("k", 1)]] * 2, pa.map_(pa.string(), pa.int16())),
        ("nothing", [None] * 2, pa.null()),
    ]:
        table = table.append_column(name, pa.array(values, kind))
    pq.write_table(table.replace_schema_metadata({"origin": "ours"}), source := tmp_path / "in.parquet")
    assert_all_but_the_first_survive(source, tmp_path / "out.parquet")
    assert pq.read_schema(tmp_path / "out.parquet").equals(pq.read_schema(source), check_metadata=True)
    assert load(tmp_path / "out.parquet") == load(source)[1:]
    assert_all_but_the_first_survive(source, tmp_path / "out.json")
    (written,) = load(tmp_path / "out.json")
    assert (written["when"], written["raw"], written["pairs"]) == ("2024-01-02 00:00:00+00:00", "/w==", {"k": 1})


@pytest.mark.parametrize("into", FORMATS)
@pytest.mark.parametrize("suffix", FORMATS)
def test_thin_rows_stay_thin_and_find_their_documents(tmp_path, suffix, into):
    (tmp_path / "far/down").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far/down")
    paths = ["book.txt", "../set/book.txt", str(tmp_path / "set/book.txt"), None]
    rows = [row(n, document_path=path, document_content=None if path else "Inline.") for n, path in enumerate(paths)]
    source, out = save(tmp_path / f"set/in.{suffix}", rows), tmp_path / f"link/out.{into}"
    (tmp_path / "set/book.txt").write_text("The book.")
    assert_all_but_the_first_survive(source, out)
    assert [(each["document_path"], each["document_content"]) for each in load(out)] == [
        *(("../../set/book.txt", None), (paths[2], None), (None, "Inline."))
    ]


@pytest.mark.parametrize("into", FORMATS)
def test_rows_of_mixed_forms_give_the_same_tasks(tmp_path, into):
    rows = [
        row(0, late=None),
        row(1, prompt="Plain?", reward_model={"ground_truth": 3}, extra_info={"instance_id": 1}),
        row(2, reward_model={"ground_truth": "@"}, extra_info={}, mine=[1]),
        row(3, reward_model='{"ground_truth": "C"}', extra_info={"Instance_ID": 3.0}, late=2**70),
        {"Question": "Flat?", "answer": 2.5, "Document Path": "book.txt"},
        {"question": "Flat?", "answer": 4, "document": "Text."},
        {"question": "Novel?", "options": {"A": "x", "B": "y"}, "gold": "B", "context_path": "book.txt"},
    ]
    source = save(tmp_path / "set/in.jsonl", rows)
    source.write_text(source.read_text().replace('"@"', "3.10"))
    (tmp_path / "set/book.txt").write_text("The book.")
    assert_all_but_the_first_survive(source, tmp_path / f"out.{into}")


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(_VALUES, min_size=2, max_size=4))
def test_any_unknown_column_fits_parquet(tmp_path_factory, values):
    folder = tmp_path_factory.mktemp("any")
    source = save(folder / "in.jsonl", [row(number, mine=value) for number, value in enumerate(values)])
    assert_all_but_the_first_survive(source, folder / "out.parquet")
    assert pq.read_schema(folder / "out.parquet").names == list(row(0))


@pytest.mark.parametrize("into", FORMATS)
@pytest.mark.parametrize("suffix", ["json", "parquet"])
def test_squad_becomes_task_rows(tmp_path, suffix, into):
    qas = [{"id": f"q{number}", "question": "Which?", "answers": [{"text": "x"}]} for number in range(3)]
    source = save(tmp_path / f"in.{suffix}", [{"data": [{"paragraphs": [{"context": "Text.", "qas": qas}]}]}])
    assert_all_but_the_first_survive(source, out := tmp_path / f"out.{into}")
    assert load(out)[0]["reward_model"]["ground_truth"] == "x"


def test_a_csv_keeps_its_cells_as_text(tmp_path):
    with (source := tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["Question", "Answer", "Document", "n"], ["A?", "1", "T", ""], ["B?", "07", "T", 2]]
        )
    assert_all_but_the_first_survive(source, tmp_path / "out.parquet")
    assert load(tmp_path / "out.parquet") == [{"Question": "B?", "Answer": "07", "Document": "T", "n": "2"}]


@pytest.mark.parametrize("into", FORMATS)
@pytest.mark.parametrize(("last", "cause"), [(row(1, prompt=None), "row 2: the question"), (row(2), "no task.*'t1'")])
def test_a_failure_leaves_the_old_file(tmp_path, into, last, cause):
    source, out = save(tmp_path / "in.jsonl", [row(0), last]), tmp_path / f"out.{into}"
    out.write_text("old")
    with pytest.raises(UserError, match=cause):
        write_selection(source, ["t0", "t1"], out)
    assert (sorted(tmp_path.iterdir()), out.read_text()) == ([source, out], "old")


@pytest.mark.parametrize(("name", "cause"), [("in.jsonl", "would replace the input"), ("out.csv", "must end in")])
def test_a_bad_output_is_refused(tmp_path, name, cause):
    with pytest.raises(UserError, match=cause):
        write_selection(save(tmp_path / "in.jsonl", [row(0)]), ["t0"], tmp_path / name)


@pytest.mark.parametrize(
    ("suffix", "into"), [("json", "parquet"), pytest.param("parquet", "jsonl", marks=pytest.mark.full)]
)
def test_memory_does_not_follow_the_rows_with_ten_megabyte_documents(tmp_path, suffix, into):
    def peak(count):
        rows = [row(number, document_content=f"{number}" + "x" * 10_000_000) for number in range(count)]
        source = save(tmp_path / f"in.{suffix}", rows)
        tracemalloc.start()
        assert write_selection(source, [f"t{number}" for number in range(count)], out) == count
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    out = tmp_path / f"out.{into}"
    few = peak(4)
    assert peak(12) < 1.3 * few
    assert [task.document.path.stat().st_size > 10_000_000 for task in read_tasks(out, tmp_path)] == [True] * 12
    assert into != "parquet" or pq.read_metadata(out).num_row_groups == 12
