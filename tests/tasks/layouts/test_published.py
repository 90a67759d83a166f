"""Rows as data sets publish them and as data frames save them are read right, or refused."""

import json

import pytest

from contextpilot.errors import UserError
from contextpilot.tasks.convert import convert
from contextpilot.tasks.selection import write_selection
from tests.support.tasks import read_tasks

TEXT = "Maren kept the light."
ASKED = "Who?\n\nA. Maren\nB. Peder\n\nAnswer with the letter of the right option."
FLAT = {"id": "t", "question": "Who?", "answer": "B", "document": TEXT}


def essence(task):
    return task.id, task.question, task.answers, task.category, task.rubric, task.document.read()


@pytest.fixture
def read(tmp_path):
    """Also checks that a conversion and a selection give the same tasks."""

    def run(content, name="t.jsonl"):
        source = tmp_path / name
        source.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)))
        tasks = read_tasks(source, tmp_path / "store")
        convert(source, tmp_path / "out/converted.parquet")
        for out in ("selected.parquet", "selected.jsonl"):
            write_selection(source, [task.id for task in tasks], tmp_path / "out" / out)
        for out in (tmp_path / "out").iterdir():
            assert list(map(essence, read_tasks(out, tmp_path / "store"))) == list(map(essence, tasks)), out.name
        return tasks

    return run


@pytest.mark.parametrize(
    "options",
    [
        {"A": "Maren", "B": "Peder", "C": ""},
        {"Option A": "Maren", "Option B": "Peder"},
        {"choice_a": "Maren", "choice_b": "Peder"},
        {"option_1": "Maren", "option_2": "Peder", "answer": "Peder"},
        {"options": ["Maren", "Peder"], "answer": "B. Peder"},
        {"choices": {"label": ["A", "B"], "text": ["Maren", "Peder"]}},
        {"options": ["Maren", "Peder"], "document": None, "context": TEXT, "id": None, "instance_id": "t"},
    ],
)
def test_options_are_shown_and_the_row_keeps_its_id_and_category(read, options):
    (task,) = read([FLAT | {"category": "People"} | options])
    assert essence(task) == ("t", ASKED, ("B",), "People", "A-B", TEXT)


@pytest.mark.parametrize(
    "fields",
    [
        {"a": 3, "b": 4},
        {"a": [1], "b": {"x": 1}},
        {"a": True, "b": False},
        {"options": {"temperature": 1}},
        {"options": "fast"},
        {"context": {"year": 1871}},
    ],
)
def test_another_programs_fields_are_ignored(read, fields):
    row = {"prompt": "How many?", "answer": "7", "document": TEXT}
    assert essence(*read([row | fields])) == essence(*read([row]))


@pytest.mark.parametrize(("prompt", "asked"), [("Who?", ASKED), ("Who? A. Maren B. Peder",) * 2])
def test_options_beside_a_prompt_are_shown_once_and_change_no_id(read, prompt, asked):
    row = {"prompt": prompt, "answer": "B", "document": TEXT}
    (task,) = read([row | {"options": ["Maren", "Peder"]}])
    assert (task.id, task.question) == (read([row])[0].id, asked)


def test_several_right_options_are_a_set_of_letters(read):
    row = FLAT | {"options": ["x", "y", "z"]}
    tasks = read([row | {"answer": "C, A"}, row | {"id": "u", "answer": ["A", "C"], "rubric": "letters"}])
    assert [(task.answers, task.rubric) for task in tasks] == [(("AC",), "letters")] * 2


def test_questions_that_differ_only_in_their_options_are_two_tasks(read):
    first, second = read("question,A,B,answer,document\nWhich?,p,q,B,Text.\nWhich?,r,s,B,Text.\n", "t.csv")
    assert first.id != second.id


def test_answers_may_be_listed_in_some_rows(read):
    verl = {"prompt": "Who?", "document": TEXT, "reward_model": {"ground_truth": ["x", "y", "x"]}}
    tasks = read([FLAT, FLAT | {"id": "u", "answer": ["Maren", 7]}, FLAT | {"id": "v", "answer": "['a']"}, verl])
    assert [task.answers for task in tasks] == [("B",), ("Maren", "7"), ("['a']",), ("x", "y")]


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        ("['Maren', 'Maren Oake']", ("Maren", "Maren Oake")),
        ("['Maren' 'Maren Oake']", ("Maren", "Maren Oake")),
        ('["Zo\\u00eb", "O\'Neil"]', ("Zoë", "O'Neil")),
        ("('a', 'b')", ("a", "b")),
        ("[1871]", ("1871",)),
        ("1871.0", ("1871.0", "1871")),
        ("[...]", ("[...]",)),
        ("[sic] he said", ("[sic] he said",)),
    ],
)
def test_what_a_data_frame_writes_into_a_cell(read, cell, answers):
    (task,) = read(f"question\tanswer\tdocument\nWho?\t{cell}\t{TEXT}\n", "t.tsv")
    assert task.answers == answers


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("Who?\t[1871, 1872]\tText.", "one answer or several"),
        ("Who?\t[]\tText.", "is empty"),
        ('Who?\tA\t"It is tall.\nWhy?\tB\tIt is 5"', "each of them looks like a whole row"),
        ('"Who?\tA\tText.\nWhy?"\tB\tText.', "each of them looks like a whole row"),
    ],
)
def test_an_ambiguous_cell_is_refused(read, rows, cause):
    with pytest.raises(UserError, match=f"row 1 .*{cause}"):
        read(f"question\tanswer\tdocument\n{rows}\n", "t.tsv")


@pytest.mark.parametrize(
    "fields",
    [
        {"document": "The Light", "context": TEXT},
        {"document": TEXT, "context": "A remark."},
        {"document": TEXT, "context": "A remark that is longer than the text."},
        {"document": None, "options": ["x", "y"], "context": "Chapter 2", "document_path": "a.txt"},
    ],
)
def test_a_title_is_not_the_document(read, tmp_path, fields):
    (tmp_path / "a.txt").write_text(TEXT)
    assert read([FLAT | fields])[0].document.read() == TEXT


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"document": None, "context": "a.txt"}, "`context` holds 'a.txt', a file's name"),
        ({"document": "Who kept it?", "context": TEXT}, "either may be the document"),
        ({"document": "Acme Ltd.", "context": TEXT * 9}, "either may be the document"),
        ({"document": "The Light", "text": TEXT}, "looks like a title.*'text'"),
        ({"document": "Who Kept the Light?", "text": TEXT}, "looks like a title"),
        ({"document": "Acme Inc.", "document_text": TEXT * 9}, "looks like a title"),
        ({"document": "docs/a.json"}, "a file's name"),
        ({"document": "a.txt.gz"}, "a file's name"),
        ({"A": "Maren", "B": "Peder", "answer": "2.0"}, "may count from 0 or from 1"),
        ({"answer": None, "gold_label": "B"}, "the answer is missing.*Its fields are.*'gold_label'.*--column"),
    ],
)
def test_a_refusal_says_what_was_found(read, fields, cause):
    with pytest.raises(UserError, match=cause):
        read([FLAT | fields])


SENTENCES = [["Maren kept", " the light."], ["Ships pass."]]


@pytest.mark.parametrize(
    "fields",
    [
        {"id": "t", "context": {"title": ["Light", "Sea"], "sentences": SENTENCES}, "supporting_facts": {"title": []}},
        {"_id": "t", "context": [["Light", SENTENCES[0]], ["Sea", SENTENCES[1]]], "supporting_facts": [["Light", 0]]},
        {
            "id": "t",
            "answer_aliases": ["Oake"],
            "paragraphs": [
                {"title": "Light", "paragraph_text": TEXT},
                {"title": "Sea", "paragraph_text": "Ships pass."},
            ],
        },
    ],
    ids=["HotpotQA on Hugging Face", "HotpotQA", "MuSiQue"],
)
def test_passages_stand_under_their_titles(read, fields):
    (task,) = read([{"question": "Who?", "answer": "Maren"} | fields])
    answers = ("Maren", *fields.get("answer_aliases", ()))
    assert essence(task) == ("t", "Who?", answers, "", "open", f"# Light\n\n{TEXT}\n\n# Sea\n\nShips pass.")


def test_squad_keeps_every_gold_answer_in_both_forms(read):
    row = {"id": "t", "question": "Who?", "context": TEXT, "answers": {"text": ["Maren", "she", "Maren"]}}
    nested = {"context": TEXT, "qas": [row | {"answers": [{"text": text} for text in row["answers"]["text"]]}]}
    for content in (row, {"data": [{"paragraphs": [nested]}]}):
        assert list(map(essence, read([content]))) == [("t", "Who?", ("Maren", "she"), "", "open", TEXT)]
    first, second = read([row, row | {"id": "u", "answers": {"text": []}}])
    assert first.question == second.question != "Who?" and second.answer == "unanswerable"


@pytest.mark.parametrize(
    ("columns", "answer"),
    [("A,B", "Option B"), ("Option (A),Option (B)", "B"), ("opa,opb", "B"), ("选项A,选项B", "选项B"), ("A),B)", "B")],
)
def test_options_in_columns_reach_the_model(read, columns, answer):
    (task,) = read(f"id,question,{columns},answer,document\nt,Who?,Maren,Peder,{answer},{TEXT}", "t.csv")
    assert (task.question, task.answer) == (ASKED, "B")


@pytest.mark.parametrize("answer", ["A、B", "A|B", "B/A"])
def test_a_set_of_options_in_columns(read, answer):
    assert read([FLAT | {"A": "Maren", "B": "Peder", "answer": answer}])[0].answer == "AB"


def test_a_fifth_option_that_the_question_shows_is_graded_as_one(read):
    options = dict(zip("ABCDE", "vwxyz", strict=True))
    question = "Who? " + " ".join(f"{letter}. {text}" for letter, text in options.items())
    assert read([FLAT | options | {"question": question, "answer": "E"}])[0].rubric == "A-E"


@pytest.mark.parametrize("cell", ["[1871, '1871 AD']", "[None, 'Maren']", "[nan]"])
def test_a_list_of_mixed_kinds_is_never_a_truth(read, cell):
    with pytest.raises(UserError, match="may be one answer or several"):
        read(f'question,answer,document\nWho?,"{cell}",{TEXT}', "t.csv")
