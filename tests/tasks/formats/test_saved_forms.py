"""Task files as people save them give the clean file's tasks, or a message with the row and the cause."""

import csv
import io
import json
import tracemalloc
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.errors import UserError
from contextpilot.tasks import limits
from contextpilot.tasks.convert import convert
from contextpilot.tasks.formats import json_rows
from tests.support.tasks import read_tasks

TASKS = [
    ("7", 'Who said "a; b",\nand why?', "Zoë", "Zoë did.\n\n灯塔 | x\t."),
    ("8", "[1] How tall?", "34", " It is 34."),
]
HEADER = ["id", "question", "answer", "document"]


def verl(task_id, question, answer, document):
    return {
        "prompt": [{"role": "user", "content": question}],
        "document_content": document,
        "reward_model": {"ground_truth": answer},
        "extra_info": {"instance_id": task_id},
    }


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def rekeyed(value, change):
    if isinstance(value, dict):
        return {change(key): rekeyed(inner, change) for key, inner in value.items()}
    return [rekeyed(inner, change) for inner in value] if isinstance(value, list) else value


def flattened(row):
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in row.items()}


def read(folder, name, content):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(content), folder / name)
    else:
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    tasks = read_tasks(folder / name, folder / "store")
    return [(task.id, task.question, task.answer, task.document.read()) for task in tasks]


ROWS = [verl(*task) for task in TASKS]
FLAT = [dict(zip(HEADER, task, strict=True)) for task in TASKS]
FILES = {"t.jsonl": jsonl(ROWS), "t.json": json.dumps(ROWS, indent=1), "t.csv": table([HEADER, *TASKS])}
SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "Notepad's Unicode": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "no byte-order mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "blank lines": lambda text: f"\n \n{text}\n\t\n\n",
    "no last line end": str.rstrip,
}
LAYOUTS = {
    "padded keys": [rekeyed(row, lambda key: f" {key}\xa0") for row in ROWS],
    "capitals": [rekeyed(row, str.upper) for row in ROWS],
    "titles": [rekeyed(row, lambda key: key.replace("_", " ").title()) for row in ROWS],
    "camel case": [rekeyed(row, lambda key: key.title().replace("_", "")) for row in ROWS],
    "nested columns as JSON text": [flattened(row) for row in ROWS],
    "plain prompt": [row | {"prompt": task[1]} for row, task in zip(ROWS, TASKS, strict=True)],
    "one message": [row | {"prompt": row["prompt"][0] | {"role": "User "}} for row in ROWS],
    "content in parts": [verl(i, [{"type": "text", "text": question}], *rest) for i, question, *rest in TASKS],
    "a data frame's ids": [verl(float(task_id), *rest) for task_id, *rest in TASKS],
    "padded values": [verl(f"{i} ", f"{question}\n", f" {answer}", text) for i, question, answer, text in TASKS],
    "an answer in a list": [verl(i, question, [answer], text) for i, question, answer, text in TASKS],
    "a twin key that is null": [row | {"Prompt": None} for row in ROWS],
    "flat": FLAT,
}
OTHERS = {
    "array.jsonl": json.dumps(ROWS),
    "indented.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "lines.json": jsonl(ROWS),
    "joined.jsonl": "".join(f"\ufeff{jsonl([row])}" for row in ROWS),
    "semicolons.csv": "sep=;\n" + table([HEADER, *TASKS], delimiter=";"),
    "tabs.TSV": table([HEADER, *TASKS], delimiter="\t"),
    "bars.csv": table([HEADER, *TASKS], delimiter="|", quoting=csv.QUOTE_ALL),
    "sheet.csv": table([["My tasks", ""], [], [" ID", "Question ", "ANSWER", "Document", ""], [""] * 5, *TASKS]),
    "indexed.csv": table([["", *HEADER], *([place, *task] for place, task in enumerate(TASKS))]),
    "joined.csv": "".join(f"\ufeff{table([HEADER, task])}" for task in TASKS),
    "nested.csv": table([ROWS[0], *(flattened(row).values() for row in ROWS)]),
    "dotted.csv": table([["extra_info.instance_id", "prompt", "reward_model.ground_truth", "document"], *TASKS]),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("name", FILES)
def test_encodings_and_line_ends(tmp_path, name, form):
    assert read(tmp_path, name, SAVED[form](FILES[name])) == TASKS


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout):
    assert read(tmp_path, "t.jsonl", jsonl(LAYOUTS[layout])) == read(tmp_path, "t.parquet", LAYOUTS[layout]) == TASKS


@pytest.mark.parametrize("name", OTHERS)
def test_other_shapes_of_file(tmp_path, name):
    assert read(tmp_path, name, OTHERS[name]) == TASKS


def test_a_typed_csv_without_ids_gets_the_clean_files_ids(tmp_path):
    typed = read(tmp_path, "t.csv", 'question, answer, document\n"Who, then?", 007, "Him, then."\n')
    assert typed == read(tmp_path, "t.jsonl", jsonl([verl(None, "Who, then?", "007", "Him, then.")]))


def test_a_csv_cell_may_hold_a_long_document(tmp_path):
    task = ("1", "Which?", "B", "A line, and more.\n" * 100_000)
    assert read(tmp_path, "t.csv", table([HEADER, task])) == [task]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.text('ab ,;|\t"\n\\é\u2028', max_size=12), st.sampled_from(",;\t|"))
def test_any_text_survives_any_delimiter(tmp_path_factory, text, delimiter):
    task = ("1", f"Q{text}?", f"a{text}z", f"{text}.")
    assert read(tmp_path_factory.mktemp("csv"), "t.csv", table([HEADER, task], delimiter=delimiter)) == [task]


def answering(written):
    return f'{{"question": "Which?", "document": "Text.", "answer": {written}}}'


@pytest.mark.parametrize("written", ["34", "0", "-2.5", "3.10", "1e3", "12345678901234567890123"])
def test_a_numeric_answer_keeps_its_form(tmp_path, written):
    assert read(tmp_path, "t.jsonl", answering(written)) == read(tmp_path, "t.jsonl", answering(f'"{written}"'))


@pytest.mark.parametrize("other", ["1", "NaN", "-Infinity", '"\\ud800 and more"', '"\\udc00"'])
@pytest.mark.parametrize("written", ["3.10", "1e3", "0.0000001", "1e-3", "2.50E+2", "6.02e23"])
def test_an_array_reads_like_its_lines_with_all_that_python_writes(tmp_path, written, other):
    rows = [answering('"A"'), answering(f'{written}, "other": {other}'), answering('"B"')]
    tasks = read(tmp_path, "t.json", f"[{','.join(rows)}]")
    assert tasks == read(tmp_path, "t.jsonl", "\n".join(rows))
    assert [task[2] for task in tasks] == ["A", written, "B"]


@pytest.mark.parametrize("number", [34, 2.5, Decimal("3.10")])
def test_a_numeric_column_of_answers(tmp_path, number):
    assert read(tmp_path, "t.parquet", [verl("1", "Which?", number, "Text.")])[0][2] == str(number)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (answering("3.0"), "3.0, which may have been 3"),
        (answering("3.140000104904175"), "form is lost"),
        (answering("Infinity"), "form is lost"),
        (answering("true"), "boolean"),
        (answering("null"), "answer.* is missing"),
        (answering('"A", "answer": "B"'), "'answer' stands twice"),
        (answering('"A", "Answer ": "B"'), "'answer' and 'Answer ' differ only in case"),
        (answering('"A", "prompt": "Be brief."'), "`prompt` and `question` differ"),
        (answering('1, "choices": ["x", "y"]'), "may count from 0 or from 1"),
        (answering('"A", "id": 1e+17'), "lost its last digits"),
        (answering('"A", "x": ' + "[" * 100 + "]" * 100), "limit of 100 levels"),
        (json.dumps(ROWS[1] | {"reward_model": {"ground_truth": "A", "GROUND_TRUTH": "B"}}), "differ only in case"),
        (json.dumps(ROWS[1] | {"prompt": str(ROWS[1]["prompt"])}), "`prompt`.* text that is not JSON"),
        (json.dumps(ROWS[1] | {"extra_info": '{"a":' * 5000}), "`extra_info`.*limit of 100 levels"),
        (json.dumps(FLAT[1] | {"document": "docs/book.pdf"}), "Name that column `document_path`"),
    ],
    ids=lambda value: value[-30:],
)
@pytest.mark.parametrize("name", ["t.jsonl", "t.json"])
def test_an_ambiguous_row_is_named(tmp_path, name, bad, cause):
    with pytest.raises(UserError, match=f"{name}, row 2: .*{cause}"):
        read(tmp_path, name, jsonl(ROWS[:1]) + bad)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"question,answer,document\nWho, then?,A,Text.\n", r"row 1 \(line 2\): the header names 3 cells and it has 4"),
        (b'question,answer,document\nQ,A,"Two\nlines"\n\nQ,A\n', r"row 2 \(line 5\): .* it has 2"),
        (b"question,answer,document\nQ,,Text.\n", r"the answer \(`answer`\) is empty"),
        (b"question,answer,document\nQ,A,\n", r"the document \(`document`\) is empty"),
        (b'question,answer,document\nQ,A,Text\nQ,A,"Text\nQ,A,Text\n', "row 2: .*never closed"),
        (b"question,answer,document\nQ,A,Text\nQ,A,Caf\xe9\n", r"row 2 \(line 3\): it is not UTF-8"),
        (b"question,answer,answer,document\nQ,A,B,Text\n", "'answer' twice"),
        (b"answer,document\nA,Text\n", "the question is missing"),
        (b"Who?,A,Text.\n", "no header"),
        (b"question:answer:document\nQ:A:Text\n", "commas, semicolons, tabs or bars"),
        (b"question,answer,document\n", "no rows"),
    ],
)
def test_a_bad_csv_is_named(tmp_path, content, cause):
    with pytest.raises(UserError, match=rf"t\.csv.*{cause}"):
        read(tmp_path, "t.csv", content)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("limit", "cause"), [("ROW_CHARS", "for a row"), ("DOCUMENT_CHARS", "Split it")])
def test_the_limits_on_size(tmp_path, monkeypatch, name, limit, cause):
    monkeypatch.setattr(limits, limit, 1000)
    with pytest.raises(UserError, match=f"row 2.*limit of 1,000 characters.*{cause}"):
        read(tmp_path, name, FILES[name].replace("It is 34.", "x" * 2001))


def test_a_fault_early_in_an_array_is_found_without_reading_on(tmp_path, monkeypatch):
    monkeypatch.setattr(json_rows, "_READ_CHARS", 1000)
    (tmp_path / "t.json").write_text('[{"question" "Which?"}' + ", {}" * 1_000_000)
    tracemalloc.start()
    with pytest.raises(UserError, match="row 1: cannot be read"):
        read_tasks(tmp_path / "t.json", tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1_000_000


def test_a_benchmarks_csv_keeps_its_category_and_rubric_through_convert(tmp_path):
    header = ["_id", "Domain", "question", "choice_A", "choice_B", "choice_C", "choice_D", "answer", "context"]
    (tmp_path / "t.csv").write_text(table([header, ["x", "Law", "Which?", "p", "q", "r", "s", "C", "Text."]]))
    convert(tmp_path / "t.csv", tmp_path / "t.parquet")
    for name in ("t.csv", "t.parquet"):
        (task,) = read_tasks(tmp_path / name, tmp_path)
        assert (task.id, task.answer, task.category, task.rubric) == ("x", "C", "Law", "A-D")
        assert "C. r" in task.question
