import json
import re
from pathlib import Path

import pytest

from contextpilot.cli.main import main
from tests.support import commands

DATA = Path(__file__).parents[2] / "data"


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    def run(file, *flags):
        before = set(tmp_path.rglob("*"))
        code = main(["data", "check", str(file), *flags])
        assert set(tmp_path.rglob("*")) == before
        return code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


def saved(*changes):
    rows = [{"question": "Which?", "answer": "B", "document": "Text."} | change for change in changes]
    Path("t.json").write_text(json.dumps(rows))
    return "t.json"


@pytest.mark.parametrize("name", ["sample.jsonl", "sample.csv"])
def test_the_samples_pass_and_need_no_judge(check, name):
    code, out, err = check(DATA / name)
    assert (code, err) == (0, "")
    assert "4 tasks on 1 document of 1,249 characters" in out and "needs no judge" in out


def test_open_answers_are_no_problem_but_need_a_judge(check):
    code, out, _ = check(saved({}, {}, {"answer": "Paris", "category": "Places", "document": "Longer text."}))
    assert code == 0
    for fact in ("2 tasks on 2 documents of 5 to 12", "repeat an earlier task: 1", "Places (1)", "row 3), so a run"):
        assert fact in out
    assert "OPENAI_BASE_URL" in out


def test_every_problem_is_listed_beside_the_good_rows(check):
    code, out, err = check(saved({"question": " ", "answer": None}, {}, {"rubric": "A-B", "answer": "D"}, {"id": []}))
    assert code == 2
    assert "1 good row" in out and "No problems" not in out
    assert re.search(r"row 1: the question.*empty.*the answer.*missing", err)
    assert "row 3: the answer is not a letter from A to B" in err and "row 4: `id`" in err


def test_a_very_long_list_is_cut_unless_all_is_asked_for(check):
    file = saved(*[{"answer": ""}] * 150, {"document": ""})
    _, _, err = check(file)
    assert list(map(int, re.findall(r"row (\d+):", err))) == [*range(1, 101), 151]
    assert "50 more. --all names them." in err
    assert len(re.findall(r"row \d+:", check(file, "--all")[2])) == 151


def test_a_document_and_a_missing_file(check):
    assert check(DATA / "sample.txt")[:2] == (0, f"{DATA}/sample.txt: a document of 1,249 characters.\nNo problems.\n")
    assert check("gone.csv") == (
        2,
        "",
        "contextpilot: Cannot read the task file gone.csv: No such file or directory.\n",
    )


def test_the_two_samples_convert_to_the_same_file(tmp_path):
    for name in ("csv", "jsonl"):
        assert main(["data", "convert", str(DATA / f"sample.{name}"), str(tmp_path / f"{name}.parquet")]) == 0
    assert (tmp_path / "csv.parquet").read_bytes() == (tmp_path / "jsonl.parquet").read_bytes()


def test_a_path_that_starts_with_a_tilde_and_no_users_name_is_an_ordinary_path(check):
    assert check("~data/t.json")[2].endswith("~data/t.json: No such file or directory.\n")
    Path("~data").mkdir()
    Path(saved({})).rename("~data/t.json")
    assert check("~data/t.json")[0] == 0


def test_names_need_not_be_ascii_under_an_ascii_locale(tmp_path):
    (tmp_path / "灯塔.txt").write_text("Text.")
    row = {"question": "Which?", "answer": "B", "document_path": "灯塔.txt", "category": "Café"}
    (tmp_path / "tâches.jsonl").write_text(json.dumps(row))
    locale = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    done = commands.run("contextpilot", "data", "check", "tâches.jsonl", cwd=tmp_path, **locale)
    assert "tâches.jsonl: 1 good row" in done.stdout and "Café (1)" in done.stdout
