import json
from pathlib import Path

import pytest

from contextpilot.cli.main import main
from tests.support.passages import write_squad
from tests.support.tasks import read_tasks


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def halves(source, *flags):
    assert main(["data", "split", source, "out", *flags]) == 0
    return [read_tasks(Path(f"out/{name}.parquet"), Path("documents")) for name in ("train", "val")]


@pytest.mark.parametrize("seed", range(3))
def test_articles_go_whole_to_one_side(seed):
    evidence = write_squad(Path("qa.json"), articles=10)
    train, val = halves("qa.json", "--val-share", "0.3", "--seed", str(seed))
    assert (len(train), len(val)) == (35, 15)
    assert sorted(task.question for task in train + val) == sorted(evidence)
    assert not any(held.evidence[0] in task.document.read() for held in val for task in train)


@pytest.mark.parametrize("seed", range(6))
def test_tasks_that_share_evidence_by_way_of_a_third_stay_together(seed):
    evidence = {"a": ["One."], "b": ["One.", "Two."], "c": ["Two."], "d": ["Four."]}
    rows = [
        {"id": name, "question": "Q?", "answer": "x", "document": " ".join([name, *texts]), "evidence": texts}
        for name, texts in evidence.items()
    ]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sides = halves("rows.jsonl", "--val-share", "0.5", "--seed", str(seed))
    assert sorted("".join(task.id for task in side) for side in sides) == ["abc", "d"]


def test_tasks_on_one_document_cannot_be_split(capsys):
    write_squad(Path("qa.json"), articles=1)
    assert main(["data", "split", "qa.json", "out"]) == 2
    assert "cannot be split" in capsys.readouterr().err and not Path("out").exists()
