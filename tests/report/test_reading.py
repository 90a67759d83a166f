"""What a researcher reads off the page, in headless Chromium: none of it may mislead."""

import random
import re
from math import inf, nan

import pytest
from playwright.sync_api import expect

from contextpilot.batch.evaluation.output import describe
from contextpilot.batch.evaluation.report import build_report
from tests.report.runs import MARKUP, Report
from tests.report.stored import log_steps, log_validations, save_results, save_tree, tree_of

AGENT = {"t1": "++--", "t2": "++++", "t3": "-+!-", "t4": "----", "t5": "+---", "t6": "+-++"}
BASELINE = {"t1": "-+--", "t2": "++--", "t3": "----", "t4": "---+", "t5": "!!!!", "t6": "++++"}
CATEGORIES = {"t1": "law", "t2": "law", "t3": "lawn", "t4": MARKUP, "t5": "", "t6": "lawn"}
IS_IN_VIEW = """(element) => {
  const { top, bottom } = element.getBoundingClientRect();
  return top >= -1 && bottom <= innerHeight + 1;
}"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "monitor").mkdir()
    return tmp_path / "monitor"


@pytest.fixture(scope="module")
def evaluation(tmp_path_factory):
    """The page, and the lines that `eval` prints for the same folder."""
    folder = tmp_path_factory.mktemp("evaluation")
    agent, baseline = save_results(folder, AGENT, CATEGORIES), save_results(folder / "baseline", BASELINE, CATEGORIES)
    return Report(folder, folder), describe(build_report(list(agent.tasks.values()), 4, agent, {"truncate": baseline}))


def card(page, title):
    return page.locator(".card", has=page.locator("h2", has_text=re.compile(f"^{title}")))


def tile(page, label):
    return page.locator(".tile", has_text=label).locator("div").all_text_contents()[1:]


def test_an_address_keeps_its_turn_as_the_run_grows_and_says_when_it_is_gone(opened, folder):
    files = {step: save_tree(folder, step, tree_of(f"task{step}")) for step in (2, 3, 4)}
    with opened(Report(folder, folder)) as page:
        page.get_by_role("link", name="task3").click()
        page.locator('[data-node="0"]').click()
        address = page.evaluate("location.hash")
    for step in (1, 5):
        save_tree(folder, step, tree_of(f"task{step}"))
    with opened(Report(folder.parent, folder), address) as page:
        assert page.locator(".tree h2").first.text_content().startswith("task3")
        assert page.locator(".panel h2").text_content().startswith("rollout 1, turn 1")

    def notice(*flags, address=address):
        with opened(Report(folder, folder, *flags), address) as page:
            assert page.locator(".tree").count() == 0
            return page.locator(".gone").text_content()

    assert "outside the sample" in notice("--megabytes", 1e-6)
    assert "an earlier report" in notice(address="#tree1/0")
    save_tree(folder, 3, tree_of("task3", seed=1))  # As a resumed run does.
    assert "written again" in notice()
    files[3].unlink()
    assert f"{files[3].name}. It was removed" in notice()


def test_a_value_that_is_not_finite_is_marked_with_its_metric_and_step(opened, folder):
    log_steps(folder, {"rollout/reward": [0, 0.1, nan, 0.3, 0.4, -inf], "actor/grad_norm": [nan] * 5 + [inf]})
    log_validations(folder, {0: 0.5, 6: nan})
    with opened(Report(folder, folder)) as page:
        assert page.locator(".faults li").all_text_contents() == [
            "actor/grad_norm is NaN at steps 1–5",
            "actor/grad_norm is Infinity at step 6",
            "rollout/reward is NaN at step 3",
            "rollout/reward is -Infinity at step 6",
            "val/accuracy is NaN at step 6",
        ]
        marks = card(page, "Reward").locator(".non-finite title").all_text_contents()
        assert marks == ["rollout/reward is NaN at step 3", "rollout/reward is -Infinity at step 6"]
        lines = card(page, "Reward").locator("polyline").all()
        assert [len(line.get_attribute("points").split()) for line in lines] == [2, 2]
        assert tile(page, "Validation accuracy") == ["50% → NaN", "step 0 to 6"]
        page.get_by_label("Metric").select_option("actor/grad_norm")
        assert card(page, "Any metric").locator(".non-finite").count() == 6


def test_peak_context_is_the_largest_prompt_that_a_model_saw(opened, folder, evaluation):
    log_steps(folder, {"rollout/peak_tokens": [450, 350, 300]})
    save_tree(folder, 1, tree_of("cleaned", sizes=(100, 9000, 400), cleanups=[9000]))
    save_tree(folder, 2, tree_of("long", sizes=(100, 700, 200)))
    save_tree(folder, 3, tree_of("short"))
    with opened(Report(folder, folder)) as page:
        assert tile(page, "Peak context") == ["700", "tokens; the largest prompt in the saved trees, at step 2"]
        assert page.locator("tbody td:last-child").all_text_contents() == ["400", "700", "200"]
        assert "mean" in card(page, "Context size").locator("h2").text_content()
    with opened(Report(folder, folder, "--megabytes", 1e-6)) as page:
        assert tile(page, "Peak context")[0] == "at least 200"
    with opened(evaluation[0]) as page:
        assert set(re.findall(r"peak (\d+)", page.locator("main").text_content())) == {"300"}


def test_an_evaluation_shows_both_accuracies_and_their_difference_as_eval_prints_them(opened, evaluation):
    report, printed = evaluation

    def numbers(text):
        return [float(number) for number in re.findall(r"[-+]?\d+(?:\.\d+)?", text)]

    # From the count of tasks on: three figures, each with its interval.
    expected = [numbers(re.split(r"\s{3,}", line.strip(), maxsplit=1)[1]) for line in printed[1 : printed.index("")]]
    with opened(report) as page:
        rows = card(page, "Accuracy by category").locator("tbody tr").all()
        assert [numbers(" ".join(row.locator("td").all_inner_texts()[1:-1])) for row in rows] == expected
        assert len(rows) == 5 and rows[2].locator("td").first.text_content() == MARKUP
        shown = [tile(page, label) for label in ("agent's accuracy", "baseline's accuracy", "Difference")]
        assert [numbers(value)[0] for value, _ in shown] == expected[0][1::3]
        assert shown[2][1].endswith("on 5 paired tasks")
        shares = [wins / 400 for wins in range(-400, 401)]
        rounded = page.evaluate("shares => shares.map(percentagePoints)", shares)
        assert list(map(float, rounded)) == [float(f"{100 * share:.1f}") for share in shares]


def test_two_experiments_show_all_their_curves_by_name(opened, folder):
    for name, accuracy in (("a", 0.25), ("b", 0.75)):
        log_steps(folder, {"rollout/accuracy": [0, 0.1, 0.2], "rollout/sync_gap": [0, 0, accuracy]}, name)
        log_validations(folder, {0: 0, 3: accuracy}, name)
    with opened(Report(folder, folder)) as page:
        keys = ["a, training20%", "a, validation25%", "b, training20%", "b, validation75%"]
        assert card(page, "Accuracy").locator(".key").all_text_contents() == keys
        look = "(line) => getComputedStyle(line).stroke + getComputedStyle(line).strokeDasharray"
        looks = [line.evaluate(look) for line in card(page, "Accuracy").locator("polyline").all()]
        assert len(set(looks)) == 4
        assert card(page, "Sync gap").locator(".key").all_text_contents() == ["a, training0.25", "b, training0.75"]


@pytest.mark.parametrize("width", [1400, 900, 500])
def test_a_clicked_turn_comes_into_view_and_nothing_hides_without_a_sign(opened, folder, width):
    save_tree(folder, 1, tree_of("long", sizes=range(100, 2100, 100), rollouts=30))
    with opened(Report(folder, folder), width=width) as page:
        expect(page.locator(".more:visible")).to_have_count(1 if width == 500 else 0)
        page.get_by_role("link", name="long").click()
        for node in (3, 583):
            page.locator(f'[data-node="{node}"]').click()
            assert f"node {node}" in page.locator(".panel h2").text_content()
            assert page.locator(".messages").evaluate(IS_IN_VIEW)
        expect(page.locator(".more:visible")).to_have_count(1 if width == 500 else 0)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.reload()
        expect(page.locator(".messages")).to_be_in_viewport(ratio=0.99)


def test_hidden_bars_have_a_sign_that_scrolls_to_them(opened, tmp_path):
    save_results(tmp_path, {"t1": "+" * 16}, CATEGORIES, "filter")
    with opened(Report(tmp_path, tmp_path), width=500) as page:
        expect(page.locator(".bin").last).not_to_be_in_viewport()
        for _ in range(2):
            card(page, "Pass counts").get_by_text("more →").click()
        expect(page.locator(".bin").last).to_be_in_viewport()


def test_a_category_is_listed_with_its_count_and_trials_open_side_by_side(opened, evaluation):
    with opened(evaluation[0]) as page:
        assert "(refused)" in page.locator("tr", has_text="t3").last.text_content()
        page.get_by_label("Category").select_option("law (2)")  # Every question has that word too.
        assert page.locator(".task b").all_text_contents() == ["t1", "t2"]
        assert page.locator(".answer").all_text_contents() == ["B; or b"] * 2
        assert page.locator(".counter").text_content() == "2 of 6 tasks"
        assert page.locator(".bin b").all_text_contents() == ["0", "0", "1", "0", "1"]

        page.get_by_role("link", name="compare").click()
        headings = page.locator(".panel h2")
        expect(headings).to_contain_text(["trial 0, turn 3", "trial 2, turn 3"])
        assert page.locator(".lanes .chip").all_text_contents() == ["✓ reward +1.00", "✗ reward 0.00"]
        right, wrong = (each.bounding_box() for each in page.locator(".panel").all())
        assert right["y"] == wrong["y"] and right["x"] + right["width"] < wrong["x"]
        page.get_by_label("Compare with").select_option("baseline trial 1: ✓ B")
        expect(headings).to_contain_text(["trial 0, turn 3", "baseline trial 1, turn 3"])
        page.locator('[data-node="0"]').last.click()
        page.reload()
        expect(headings).to_contain_text(["trial 0, turn 3", "baseline trial 1, turn 1"])


def test_a_last_value_is_shown_with_the_step_that_it_is_from(opened, folder):
    log_steps(folder, {"rollout/accuracy": [0.1, 0.4, None, None], "rollout/reward": [0.1, 0.4, None, None]})
    log_validations(folder, {0: 0.2, 3: 0.3})
    with opened(Report(folder, folder)) as page:
        keys = card(page, "Accuracy").locator(".key").all_text_contents()
        assert keys == ["training40%step 2", "validation30%step 3"]
        assert card(page, "Reward").locator(".legend").text_content() == "training0.4step 2"
        assert card(page, "Reward").locator(".x-tick").last.text_content() == "4"
        assert tile(page, "Training reward") == ["0.1 → 0.4", "step 1 to 2; no value since"]


def test_what_was_chosen_outlasts_a_tree_a_reload_and_the_way_back(opened, folder):
    for name in "ab":
        log_steps(folder, {"rollout/reward": [0], "timing_s/step": [1]}, name)
        for query, task in enumerate(["R&D #1", "R&D #2", "other"]):
            save_tree(folder, 1, tree_of(task), name, query)
    with opened(Report(folder, folder)) as page:
        page.get_by_label("Experiment").select_option("a")
        page.get_by_label("Task or file").fill("r&d #")
        for _ in range(2):
            page.get_by_role("button", name="Task").click()
        page.get_by_label("Metric").select_option("timing_s/step")
        for go_back in (page.go_back, page.get_by_text("Back to the run").click):
            page.get_by_role("link", name="R&D #1").click()
            page.locator('[data-node="0"]').click()
            page.reload()
            go_back()
            expect(page.locator(".charts")).to_be_visible()
            values = [page.get_by_label(label).input_value() for label in ("Experiment", "Task or file", "Metric")]
            assert values == ["a", "r&d #", "timing_s/step"]
            assert page.locator("td a").all_text_contents() == ["R&D #2", "R&D #1"]


def test_ticks_of_any_size_are_whole_distinct_and_true(opened, folder):
    chance = random.Random(0)
    ranges = [(0, 5_400_000), (5_400_000, 5_400_000), (5_400_000, 5_400_004), (1e-6, 1e-6), (-1.7e308, 1.7e308)]
    for power in range(-12, 21, 3):
        low = chance.uniform(-9, 9) * 10.0**power
        ranges.append((low, low + abs(low) * 10 ** chance.uniform(-4, 2)))
    log_steps(folder, {f"m{index:02}": values for index, values in enumerate(ranges)})
    each_metrics_ticks = """(select) => [...select.options].map((_, index) => {
      select.selectedIndex = index;
      select.dispatchEvent(new Event("change"));
      const plot = select.closest(".card").querySelector(".plot");
      const left = (element) => element.getBoundingClientRect().left;
      return [...plot.querySelectorAll(".y-tick")].map((tick) => [tick.textContent, left(tick) - left(plot)]);
    })"""
    with opened(Report(folder, folder), width=500) as page:
        charts = page.get_by_label("Metric").evaluate(each_metrics_ticks)
    assert [label for label, _ in charts[0]] == ["0", "2M", "4M"]
    suffixes = str.maketrans({",": "", "K": "e3", "M": "e6", "B": "e9", "T": "e12"})
    for (low, high), ticks in zip(ranges, charts, strict=True):
        values = [float(label.translate(suffixes)) for label, _ in ticks]
        assert len(values) >= 2 and values == sorted(set(values)), ticks
        assert (low if low < high else 0) <= values[0] and values[-1] <= high, ticks
        assert min(offset for _, offset in ticks) >= 0, ticks
