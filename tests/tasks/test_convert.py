import json
import tracemalloc

import pytest

from contextpilot.documents.headings import find_headings
from contextpilot.errors import UserError
from contextpilot.tasks.convert import convert
from contextpilot.tasks.writer import task_row
from tests.support.tasks import read_tasks


def qa(number, *answers, **extra):
    return {"id": f"q{number}", "question": f"Question {number}?", "answers": [{"text": a} for a in answers]} | extra


def article(title, context, *qas):
    return {"title": title, "paragraphs": [{"context": context, "qas": list(qas)}]}


@pytest.fixture
def converted(tmp_path):
    def run(content):
        source, out = tmp_path / "in.json", tmp_path / "new/out.parquet"
        source.write_text(json.dumps(content))
        count = convert(source, out)
        assert list(out.parent.iterdir()) == [out]
        tasks = read_tasks(out, tmp_path / "store")
        assert count == len(tasks)
        return tasks

    return run


def test_squad_questions_share_the_whole_text_with_titles_as_headings(converted):
    data = [article("Tides", "They turn.", qa(1, "turn", "They turn")), article("灯塔", "很高。", qa(2, "高"))]
    first, second = converted({"version": "1.1", "data": data})
    assert (first.id, first.question, first.answer, first.source) == ("q1", "Question 1?", "turn", "in")
    assert first.document == second.document
    assert first.document.read() == "# Tides\n\nThey turn.\n\n# 灯塔\n\n很高。"
    assert [title for _, title in find_headings(first.document.read())] == ["Tides", "灯塔"]


def test_unanswerable_questions_stay_and_are_not_given_away(converted):
    tasks = converted({"data": [article("T", "Text.", qa(1, "Text"), qa(2, is_impossible=True))]})
    assert [task.answer for task in tasks] == ["Text", "unanswerable"]
    assert all(task.question.endswith('answer "unanswerable".') for task in tasks)


def test_many_questions_on_one_document_do_not_balloon(converted, tmp_path):
    context = " ".join(str(number**3) for number in range(100_000))
    converted({"data": [article("Warm-up", "Loads pyarrow's lazy imports.", qa(0, "1"))]})
    tracemalloc.start()
    tasks = converted({"data": [article("Cubes", context, *(qa(number, "8") for number in range(400)))]})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(tasks) == 400
    assert (tmp_path / "new/out.parquet").stat().st_size < len(context)
    assert peak < 20 * len(context)


def test_thin_rows_in_verls_layout_take_their_documents_along(converted, tmp_path):
    (tmp_path / "book.txt").write_text("The book.")
    (task,) = converted([task_row(task_id="x", question="Which?", answer="B", source="s", document_path="book.txt")])
    (tmp_path / "book.txt").unlink()
    assert convert(tmp_path / "new/out.parquet", tmp_path / "again.parquet") == 1
    assert (task.id, task.question, task.answer, task.source) == ("x", "Which?", "B", "s")
    assert task.document.read() == "The book."


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([{"text": "x"}], "no known layout.*verl.*SQuAD"),
        ({"data": [1]}, "no known layout"),
        (3, "must be an object"),
        ([], "no rows"),
        ({"data": [article("T", "Text.")]}, "no questions"),
        ({"data": [article("T", " ", qa(1, "x"))]}, "document is empty"),
        ({"data": [article("T", None, qa(1, "x"))]}, r"data\[0\]\.paragraphs\[0\]\.context"),
        ({"data": [article("T", "Text.", {"question": "Which?"})]}, r"qas\[0\]\.answers"),
        ({"data": [article("T", "Text.", qa(1, "x"), qa(2, " "))]}, "row 2: the answer"),
        ({"data": [article("T", "Text.", qa(1, "x"), qa(1, "y"))]}, "row 2: the id 'q1'"),
        ({"data": [article("T", "\ud800", qa(1, "x"))]}, "surrogate|unicode"),
        ([{"prompt": [{"role": "user", "content": "Which?"}]}], "row 1: the answer"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(converted, tmp_path, content, cause):
    with pytest.raises(UserError, match=rf"in\.json.*({cause})"):
        converted(content)
    assert not list(tmp_path.glob("new/*"))


@pytest.mark.parametrize(("out", "cause"), [("out.csv", "must be named"), ("in.parquet", "would replace the input")])
def test_a_bad_output_name_is_refused(tmp_path, out, cause):
    with pytest.raises(UserError, match=cause):
        convert(tmp_path / "in.parquet", tmp_path / out)
