import json
import os
from pathlib import Path

import pytest

from contextpilot.cli.main import main
from contextpilot.errors import UserError
from contextpilot.tasks.building.build import BuildOptions, build
from contextpilot.tasks.evidence import parts_of
from tests.support.asking import byte_tokenizer
from tests.support.passages import write_squad
from tests.support.tasks import read_tasks


def words(text):
    return len(text.split())


@pytest.fixture
def evidence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_squad(Path("qa.json"))


def built(source="qa.json", out="out.jsonl", **options):
    build(Path(source), Path(out), BuildOptions(**options), words)
    return read_tasks(Path(out), Path("documents"))


@pytest.mark.parametrize(("seed", "tokens", "out"), [(0, 200, "a.jsonl"), (1, 330, "a.parquet"), (2, 450, "a.jsonl")])
def test_a_document_has_its_length_and_its_evidence_once_at_any_place(evidence, seed, tokens, out):
    tasks, places = built(out=out, tokens=tokens, seed=seed), []
    assert sorted(task.question for task in tasks) == sorted(evidence)
    for task in tasks:
        document = task.document.read()
        assert 0.9 * tokens <= words(document) <= tokens
        assert task.evidence == (evidence[task.question],) and document.count(task.evidence[0]) == 1
        assert task.answers == (task.answer, f"by {task.answer}")
        places.append(document.index(task.evidence[0]) / len(document))
    assert min(places) < 0.2 and max(places) > 0.8


def test_a_seed_gives_the_same_file_and_the_same_questions_at_every_length(evidence):
    short = built(out="a.jsonl", tokens=200, tasks=9)
    assert [task.question for task in short] == [task.question for task in built(tokens=400, tasks=9)]
    built(tokens=200, tasks=9)
    assert Path("out.jsonl").read_bytes() == Path("a.jsonl").read_bytes()
    built(tokens=200, tasks=9, seed=1)
    assert Path("out.jsonl").read_bytes() != Path("a.jsonl").read_bytes()
    assert sorted(path.name for path in Path().glob("*.json*")) == ["a.jsonl", "out.jsonl", "qa.json"]


def test_joined_questions_part_again_each_with_its_evidence_and_answers(evidence):
    tasks = built(tokens=300, joined=3)
    assert len(tasks) == 10
    for task in tasks:
        parts = parts_of(task)
        assert tuple(evidence[question] for question, _ in parts) == task.evidence
        assert all(answers[0] in evidence[question] for question, answers in parts)
        assert task.answer == "; ".join(answers[0] for _, answers in parts) and len(task.answers) == 8


def test_too_little_text_is_refused_unless_distractors_fill_the_rest(evidence):
    with pytest.raises(UserError, match="--distractors"):
        built(tokens=2000)
    assert not Path("out.jsonl").exists()
    Path("more.txt").write_text("\n\n".join(f"Filler number {number}." for number in range(900)))
    (task,) = built(tokens=2000, tasks=1, distractors=[Path("more.txt")])
    assert words(task.document.read()) > 1800 and all(text in task.document.read() for text in evidence.values())


def test_a_users_rows_get_the_paragraph_with_the_answer_and_bad_ones_are_counted(evidence, caplog, monkeypatch):
    monkeypatch.setattr("contextpilot.tasks.building.build.logger.handlers", [caplog.handler])
    long = "\n\n".join([*evidence.values(), "The bell is rung by Ottoline."])
    rows = [
        {"question": "Who rings?", "answer": "ottoline", "document": long},
        {"question": "Who rows?", "answer": "Otto", "document": long},
        {"question": "Who sings?", "answer": "Ada", "document": long, "evidence": ["Ada sings."]},
    ]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (task,) = built("rows.jsonl", tokens=100)
    assert task.evidence == ("The bell is rung by Ottoline.",)
    assert "neither `evidence` nor the answer: 1" in caplog.text and "word for word: 1" in caplog.text


def test_hotpotqa_keeps_both_supporting_paragraphs(evidence):
    context = [["Bell", ["It hangs in Ely.", " It is old."]], ["Sea", ["It is wet."]], ["Ely", ["Ely is in England."]]]
    row = {"_id": "x", "question": "Where?", "answer": "England", "context": context}
    Path("hotpot.json").write_text(json.dumps([row | {"supporting_facts": [["Bell", 0], ["Ely", 0]]}]))
    (task,) = built("hotpot.json", tokens=200, distractors=[Path("qa.json")])
    assert [passage[:7] for passage in task.evidence] == ["It hang", "Ely is "]
    assert all(passage in task.document.read() for passage in task.evidence)


def test_the_command_counts_with_the_tokenizer_and_spares_the_users_files(evidence, capsys):
    command = ["data", "build", "qa.json", "out.jsonl", "--tokens", "1000", "--tasks", "2"]
    assert main(command) == 2 and "TOKENIZER_PATH" in capsys.readouterr().err
    byte_tokenizer().save_pretrained("tokenizer")
    os.environ["TOKENIZER_PATH"] = "tokenizer"
    Path("out.jsonl").write_text("mine")
    assert main(command) == 0 and Path("out.jsonl.backup-1").read_text() == "mine"
    assert all(900 <= len(task.document.read()) <= 1000 for task in read_tasks(Path("out.jsonl"), Path("documents")))
    assert main(["data", "build", "out.jsonl", "out.jsonl", "--tokens", "500"]) == 2


def test_a_glob_over_built_files_loses_none(evidence):
    for name in ("train", "val", "long"):
        built(out=f"{name}.jsonl", tokens=300, seed=len(name))
    kept = Path("val.jsonl").read_bytes()
    with pytest.raises(UserError, match="another shard"):
        built("train.jsonl", "val.jsonl", tokens=200)
    built("long.jsonl", "val.jsonl", tokens=200)
    assert [path.read_bytes() for path in Path().glob("val*backup*")] == [kept]
