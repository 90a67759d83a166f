"""Several folders on one page, and the figures by length, in a browser."""

from collections import defaultdict

from contextpilot.cli.main import main
from tests.report.runs import Report
from tests.report.stored import log_steps, save_results, save_tree, tree_of
from tests.report.test_reading import card, tile

LENGTHS = {"a": 7900, "b": 8000, "c": 64000, "d": 63000}


def evaluation(folder, signs):
    save_results(folder, dict(zip(LENGTHS, signs, strict=True)), defaultdict(str), lengths=LENGTHS)
    return folder


def run(folder, accuracies):
    (folder / "monitor").mkdir(parents=True)
    log_steps(folder / "monitor", {"rollout/accuracy": accuracies})
    save_tree(folder / "monitor", 1, tree_of(folder.name))
    return folder


def test_two_evaluations_and_two_runs_share_a_page(opened, tmp_path):
    before, after = evaluation(tmp_path / "eval/before", "+---"), evaluation(tmp_path / "eval/after", "+++-")
    evaluation(after / "baseline.retrieve", "++--")
    report = Report([run(tmp_path / "one", [0, 0.5]), before, after, run(tmp_path / "two", [0, 0.25])], tmp_path)
    assert len(report.trees) == 14
    with opened(report) as page:
        assert tile(page, "Difference, after less before")[0] == "+50.0 points"
        assert tile(page, "Difference, after less after retrieve")[0] == "+25.0 points"
        plot = card(page, "Accuracy by length")
        assert plot.locator(".key").all_text_contents() == ["before0%", "after50%", "after retrieve0%"]
        assert plot.locator(".x-tick").all_text_contents() == ["8,000", "16,000", "32,000", "64,000"]
        rows = card(page, "By document length").locator("tbody tr").all()
        assert [row.locator("td").all_inner_texts()[:2] for row in rows] == [["8,000", "2"], ["64,000", "2"]]
        page.get_by_label("Show").select_option("training")
        keys = card(page, "Accuracy").locator(".key").all_text_contents()
        assert keys == ["one: a, training50%", "two: a, training25%"]


def test_a_small_page_samples_from_every_folder(tmp_path):
    folders = [run(tmp_path / name, [0]) for name in ("one", "two")]
    for folder in folders:
        for step in range(2, 40):
            save_tree(folder / "monitor", step, tree_of(folder.name, seed=step))
    report = Report(folders, tmp_path, "--megabytes", 0.005)
    assert {tree["task"] for tree in report.trees} == {"one", "two"} and len(report.trees) < 40


def test_a_file_among_folders_and_clashing_ids_are_refused(tmp_path, capsys):
    one, other = evaluation(tmp_path / "one", "++++"), evaluation(tmp_path / "other", "----")
    tasks = other / "run.tasks.jsonl"
    tasks.write_text(tasks.read_text().replace("law of a", "height of a"))
    for second, message in ((one / "a/trial_0.json", "viewed alone"), (other, "cannot be paired")):
        assert main(["view", str(one), str(second), "--out", str(tmp_path / "page.html")]) == 2
        assert message in capsys.readouterr().err
