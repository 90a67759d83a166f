import json
from collections import defaultdict
from pathlib import Path

import pytest

from contextpilot.batch.evaluation.lengths import by_length
from contextpilot.cli.main import main
from tests.report.stored import save_results


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_results(Path("a"), {"same": "+-", "up": "--", "down": "++", "refused": "!!", "gone": "++"}, defaultdict(str))
    save_results(Path("b"), {"new": "++", "refused": "++", "down": "+-", "up": "++", "same": "-+"}, defaultdict(str))
    return lambda *arguments: (main(["compare", *arguments]), *capsys.readouterr())


def test_the_difference_is_b_less_a_on_the_tasks_that_both_scored(compare):
    forward, backward = (json.loads(compare(*order, "--json")[1]) for order in ("ab", "ba"))
    assert forward["difference"] == pytest.approx((0 + 1 - 0.5) / 3)
    assert [forward[f"{name}_tasks"] for name in ("paired", "unpaired", "better", "worse")] == [3, 3, 1, 1]
    assert (forward["a"]["accuracy"]["value"], forward["b"]["accuracy"]["value"]) == pytest.approx((1 / 2, 2 / 3))
    assert forward["low"] < 0 < forward["difference"] < forward["high"]
    assert (backward["low"], backward["high"]) == pytest.approx((-forward["high"], -forward["low"]))
    code, out, _ = compare("a", "b")
    assert code == 0 and "B less A, in points: +16.7" in out and "Left out" in out


def test_folders_that_cannot_be_paired_are_refused(compare):
    save_results(Path("other"), {"elsewhere": "+"}, defaultdict(str))
    tasks = Path("b/run.tasks.jsonl")
    tasks.write_text(tasks.read_text().replace("law of up", "height of up"))
    for folder, message in (("other", "no task in common"), ("b", "'up'"), (".", "not a results folder")):
        code, out, err = compare("a", folder)
        assert (code, out) == (2, "") and message in err


def test_lengths_near_a_round_size_share_its_group():
    sizes = {"tiny": 3, "under": 7300, "binary": 8192, "long": 131072, "unknown": None}
    assert by_length(sizes) == {1000: ["tiny"], 8000: ["under", "binary"], 128000: ["long"]}
