import copy
import json
import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from contextpilot.errors import UserError
from contextpilot.tasks.convert import convert
from contextpilot.tasks.layouts.registry import read_row
from tests.support.tasks import read_tasks

TEXT = "Ada kept the lighthouse."
NAMES = ["Bo", "Ada", "Cy", "Di"]
LONGBENCH = {
    "_id": "lb-1",
    "domain": "Single-Document QA",
    "sub_domain": "Literary",
    "difficulty": "easy",
    "length": "short",
    "question": "Who kept it?",
    **{f"choice_{letter}": name for letter, name in zip("ABCD", NAMES, strict=True)},
    "answer": "B",
    "context": TEXT,
}
INFINITEBENCH = {"id": 0, "input": "Who kept it?", "context": TEXT, "options": NAMES, "answer": ["Ada"]}
NOVELQA = {"question": "Who kept it?", "options": dict(zip("ABCD", NAMES, strict=True)), "gold": "B", "context": TEXT}
LONGMEMEVAL = {
    "question_id": "m-1",
    "question_type": "temporal-reasoning",
    "question": "Who kept it?",
    "question_date": "2023/05/30",
    "answer": "Ada",
    "haystack_dates": ["2023/05/01", "2023/05/02"],
    "haystack_session_ids": ["chat_1", "answer_2"],
    "answer_session_ids": ["answer_2"],
    "haystack_sessions": [
        [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi.", "has_answer": False}],
        [{"role": "user", "content": TEXT, "has_answer": True}],
    ],
}
BROWSECOMP = {
    "query_id": 769,
    "query": "Who kept it?",
    "answer": "Ada",
    "evidence_docs": [{"docid": "0", "text": TEXT, "url": "u"}],
    "negative_docs": [{"docid": str(number), "text": "Nothing.", "url": "u"} for number in range(1, 8)],
}
ROWS = {
    "longbench_v2": LONGBENCH,
    "infinitebench": INFINITEBENCH,
    "novelqa": NOVELQA,
    "longmemeval": LONGMEMEVAL,
    "browsecomp_plus": BROWSECOMP,
}


def read(folder, *rows, name="rows.jsonl"):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(list(rows)), folder / name)
    else:
        (folder / name).write_text(json.dumps(rows) if name.endswith(".json") else "\n".join(map(json.dumps, rows)))
    return read_tasks(folder / name, folder / "documents")


def essence(task):
    return task.id, task.question, task.answer, task.source, task.category, task.rubric, task.document.read()


def without(row, name):
    return {key: value for key, value in row.items() if key != name}


@pytest.mark.parametrize("source", ["longbench_v2", "infinitebench", "novelqa"])
def test_options_follow_the_question_and_the_truth_is_a_letter(tmp_path, source):
    (task,) = read(tmp_path, ROWS[source])
    assert task.question.startswith("Who kept it?\n\nA. Bo\nB. Ada\nC. Cy\nD. Di\n\n")
    assert (task.answer, task.source, task.document.read()) == ("B", source, TEXT)


def test_ids_categories_and_rubrics_arrive(tmp_path):
    tasks = read(tmp_path, LONGBENCH, INFINITEBENCH, LONGMEMEVAL, LONGMEMEVAL | {"question_id": "m-1_abs"}, BROWSECOMP)
    assert [(task.id, task.category, task.rubric) for task in tasks] == [
        ("lb-1", "Single-Document QA", "A-D"),
        ("0", "", "A-D"),
        ("m-1", "temporal-reasoning", "temporal"),
        ("m-1_abs", "temporal-reasoning", "abstention"),
        ("769", "", "open"),
    ]
    assert tasks[2].question == tasks[3].question


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_every_way_to_save_a_row_gives_the_same_task(tmp_path, row):
    before = copy.deepcopy(row)
    read_row(row)
    assert row == before
    (plain,) = read(tmp_path, row)
    convert(tmp_path / "rows.jsonl", tmp_path / "converted.parquet")
    as_text = {f" {key.upper()}": json.dumps(v) if isinstance(v, list | dict) else v for key, v in row.items()}
    others = [
        *read(tmp_path, row, name="rows.parquet"),
        *read(tmp_path, row | {"extra": [1], "notes": None}, name="rows.json"),
        *read(tmp_path, as_text),
        *read_tasks(tmp_path / "converted.parquet", tmp_path / "documents"),
    ]
    assert list(map(essence, others)) == [essence(plain)] * 4


def test_nothing_in_a_conversation_says_where_the_answer_is(tmp_path):
    (task,) = read(tmp_path, LONGMEMEVAL)
    sessions = "# Session 1, 2023/05/01\n\nuser: Hello.\n\nassistant: Hi.\n\n# Session 2, 2023/05/02\n\nuser: "
    assert task.document.read() == sessions + TEXT
    assert "2023/05/30" in task.question


def test_browsecomp_shuffles_both_lists_with_seed_42(tmp_path):
    order = list("01234567")
    random.Random(42).shuffle(order)
    (task,) = read(tmp_path, BROWSECOMP)
    assert re.findall(r"# Document (\d)", task.document.read()) == order


def test_a_context_path_is_relative_to_the_file(tmp_path):
    (tmp_path / "books").mkdir()
    (tmp_path / "books" / "b.txt").write_text(TEXT)
    (task,) = read(tmp_path, NOVELQA | {"context": None, "context_path": "books/b.txt"})
    assert task.document.read() == TEXT


@pytest.mark.parametrize(
    ("row", "answer", "rubric"),
    [
        (INFINITEBENCH | {"options": [*NAMES, "Ed", "Flo"], "answer": ["Flo"]}, "F", "A-F"),
        (INFINITEBENCH | {"answer": [" ada "]}, "B", "A-D"),
        (INFINITEBENCH | {"options": ["B", "A"], "answer": ["A"]}, "B", "A-B"),
        (INFINITEBENCH | {"options": ["ada", "Ada"]}, "B", "A-B"),
        (INFINITEBENCH | {"options": [1, 2], "answer": [2]}, "B", "A-B"),
        (NOVELQA | {"gold": None, "answer": "Cy"}, "C", "A-D"),
        (NOVELQA | {"answer": "Ada kept it."}, "B", "A-D"),
        (NOVELQA | {"options": [("a", "Bo"), ("b", "Ada"), ("c", None)]}, "B", "A-B"),
        (LONGBENCH | {"choice_E": "Ed", "answer": "e"}, "E", "A-E"),
        (LONGMEMEVAL | {"answer": 3, "question_type": "multi-session"}, "3", "open"),
        (BROWSECOMP | {"answer": "C"}, "C", "open"),
    ],
)
def test_unusual_answers(row, answer, rubric):
    made = read_row(row)
    assert (made.answers[0], made.rubric) == (answer, rubric)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (without(LONGBENCH, "choice_C"), "LongBench-v2 layout, `choice_C` is missing"),
        (LONGBENCH | {"answer": "E"}, "'E' is not among the options"),
        (LONGBENCH | {"context": " "}, "(`context`) is empty"),
        (INFINITEBENCH | {"answer": ["Zed"]}, "'Zed' is not among the options"),
        (INFINITEBENCH | {"answer": []}, "(`answer`) is empty"),
        (INFINITEBENCH | {"options": ["Ada", "Bo", "Ada"]}, "several options: A and C"),
        (INFINITEBENCH | {"options": []}, "fewer than two options"),
        (INFINITEBENCH | {"options": list(range(27))}, "27 options"),
        (without(NOVELQA, "gold"), "the answer is missing: give `gold` or `answer`"),
        (without(NOVELQA, "context"), "the document is missing"),
        (without(NOVELQA, "context") | {"context_path": "absent.txt"}, "absent.txt"),
        (NOVELQA | {"options": {"first": "Bo", "second": "Ada"}}, "single letters"),
        (LONGMEMEVAL | {"haystack_dates": ["x"]}, "differ in length"),
        (LONGMEMEVAL | {"haystack_sessions": [[], []]}, "document is empty"),
        (LONGMEMEVAL | {"haystack_sessions": [[], [{"role": "user"}]]}, "`haystack_sessions[1][0].content` is missing"),
        (BROWSECOMP | {"query": "aGVsbG8x" * 20}, "still encrypted"),
        (BROWSECOMP | {"evidence_docs": [], "negative_docs": []}, "document is empty"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(tmp_path, row, cause):
    with pytest.raises(UserError, match=f"row 2: .*{re.escape(cause)}"):
        read(tmp_path, LONGBENCH | {"_id": "good"}, row)


@pytest.mark.parametrize("blank", ["choice_A", "choice_C", "choice_D"])
def test_a_blank_choice_is_left_out_and_the_row_keeps_its_id(blank):
    made = read_row(LONGBENCH | {blank: ""})
    assert (made.id, made.source, made.question.count(". ")) == ("lb-1", "longbench_v2", 3)


def test_a_row_in_verls_layout_may_keep_a_benchmarks_columns():
    row = LONGBENCH | {"reward_model": {"ground_truth": "C"}}
    assert (read_row(row).question, read_row(row).answers[0]) == ("Who kept it?", "C")


def test_no_damage_to_a_row_raises_anything_but_a_user_error():
    chance, refused = random.Random(0), 0
    junk = [None, "", "[", "{}", "[[]]", 0, 1.5, True, [], [None], [[1]], {}, {"A": []}, [{}], [(1, 2)], b"x"]
    for _ in range(2000):
        row = dict(chance.choice(list(ROWS.values())))
        row[chance.choice(list(row))] = chance.choice(junk)
        try:
            read_row(row)
        except UserError:
            refused += 1
    assert 0 < refused < 2000
