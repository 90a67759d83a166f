"""Every bad row is named or counted, and spoils no other."""

import json
import random
import re

import pytest

from contextpilot.errors import Problems
from contextpilot.tasks.convert import convert
from contextpilot.tasks.reader import stream_tasks
from contextpilot.tasks.writer import task_row


def line(number, **changes):
    fields = task_row(task_id=str(number), question="Which?", answer="B", source="test", document="Text.")
    return json.dumps(fields | changes).encode()


FAULTS = (
    lambda number: line(number, document_content=""),
    lambda number: line(number, document_content=None, document_path=f"gone-{number}.txt"),
    lambda number: line(number, reward_model=None),
    lambda number: line(number)[:40],
    lambda number: b'"\xff"',
)


def read(path, content):
    """The ids of the good rows, and the problems."""
    path.write_bytes(content)
    good = []
    with pytest.raises(Problems) as found:
        for task in stream_tasks(path, path.parent / "store", store=False):
            good.append(int(task.id))
    assert not (path.parent / "store").exists()
    return good, found.value.problems


def rows_named(problems):
    return [int(match[1]) for problem in problems if (match := re.search(r", row (\d+):", problem))]


@pytest.mark.parametrize("seed", range(20))
def test_each_row_is_a_task_or_is_named_or_is_counted(tmp_path, seed):
    chance, numbers = random.Random(seed), range(1, 61)
    bad = {number: chance.choice(FAULTS) for number in chance.sample(numbers, chance.randint(1, 40))}
    good, problems = read(tmp_path / "t.jsonl", b"\n".join(bad.get(number, line)(number) for number in numbers))
    named = rows_named(problems)
    counted = re.search(r": (\d+) more\.$", problems[-1])
    assert good == [number for number in numbers if number not in bad]
    assert named[:10] == sorted(bad)[:10]
    assert len(named) + (int(counted[1]) if counted else 0) == len(bad)
    assert {bad[number] for number in named} == set(bad.values())
    assert len(named) < 10 + len(FAULTS)


def test_a_file_that_breaks_off_keeps_the_faults_before_the_break(tmp_path):
    good, problems = read(tmp_path / "t.json", b"[%b,%b,%b" % (line(1, prompt=[]), line(2), line(3)[:40]))
    assert (good, rows_named(problems)) == ([2], [1, 3])
    assert "Reading stops there" in problems[1]


def test_convert_names_every_bad_row_and_writes_nothing(tmp_path):
    (tmp_path / "t.jsonl").write_bytes(b"\n".join([line(1)[:40], line(2), line(3, prompt=[])]))
    with pytest.raises(Problems) as found:
        convert(tmp_path / "t.jsonl", tmp_path / "out.parquet")
    assert rows_named(found.value.problems) == [1, 3]
    assert [path.name for path in tmp_path.iterdir()] == ["t.jsonl"]
