import pyarrow.parquet as pq
import pytest

from contextpilot.errors import UserError
from contextpilot.tasks import writer
from contextpilot.tasks.writer import task_row, write_rows
from tests.support.tasks import read_tasks


def row(number, **document):
    return task_row(task_id=f"t{number}", question="Which?", answer="B", source="test", **document)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.parquet"


@pytest.fixture
def one_row_groups(monkeypatch):
    monkeypatch.setattr(writer, "_GROUP_ROWS", 1)


def test_inline_and_thin_rows_round_trip_across_groups(out, tmp_path, one_row_groups):
    (tmp_path / "book.txt").write_text("Thin.")
    rows = [row(0, document_path="book.txt"), row(1, document="Inline 文.")]
    assert write_rows(iter(rows), out) == 2
    assert pq.read_table(out).to_pylist() == rows
    tasks = read_tasks(out, tmp_path)
    assert [(task.id, task.document.read()) for task in tasks] == [("t0", "Thin."), ("t1", "Inline 文.")]


@pytest.mark.parametrize("document", [{}, {"document": "a", "document_path": "b"}])
def test_a_row_has_exactly_one_document(document):
    with pytest.raises(ValueError, match="exactly one"):
        row(0, **document)


def test_ten_megabyte_documents_give_bounded_row_groups_that_load(out, tmp_path):
    write_rows((row(number, document=str(number) * 10_000_000) for number in range(4)), out)
    metadata = pq.read_metadata(out)
    assert max(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups)) < 17 << 20
    assert [task.document.path.stat().st_size for task in read_tasks(out, tmp_path)] == [10_000_000] * 4


def test_a_shared_document_is_stored_once_even_past_the_bound(out, monkeypatch):
    monkeypatch.setattr(writer, "_GROUP_BYTES", 1_000_000)
    write_rows((row(number, document="x" * 2_000_000) for number in range(50)), out)
    metadata = pq.read_metadata(out)
    assert metadata.num_row_groups == 1
    assert metadata.row_group(0).total_byte_size < 2_100_000


def test_a_failure_leaves_the_old_file_and_nothing_else(out, tmp_path, one_row_groups):
    def rows():
        yield from (row(number, document="text") for number in range(3))
        raise UserError("bad row")

    out.write_text("old")
    with pytest.raises(UserError, match="bad row"):
        write_rows(rows(), out)
    assert list(tmp_path.iterdir()) == [out]
    assert out.read_text() == "old"


def test_a_later_row_may_lack_a_field_but_not_add_one(out, one_row_groups):
    plain = row(0, document="text")
    rich = plain | {"extra_info": {"instance_id": "t1", "kind": "chain"}}
    write_rows([rich, plain], out)
    assert [extra["kind"] for extra in pq.read_table(out)["extra_info"].to_pylist()] == ["chain", None]
    with pytest.raises(ValueError, match="after row 1"):
        write_rows([plain, rich], out)


def test_no_rows_make_an_empty_file_with_the_columns(out):
    assert write_rows([], out) == 0
    assert pq.read_schema(out).names == list(row(0, document="text"))


def test_a_folder_is_no_output(tmp_path):
    with pytest.raises(UserError, match="is a folder"):
        write_rows([row(0, document="text")], tmp_path)
