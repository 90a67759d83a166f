"""The study's tables, plot and raw figures."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from benchmarks.study.design import PLAIN
from benchmarks.study.intervals import Runs, as_array, interval, outcomes, share_of_tokens, tokens_at_tests
from contextpilot.files import write_text

Arms = dict[str, Runs]


def write_report(figures: dict[str, Any], folder: Path) -> str:
    runs = ",\n".join(json.dumps(run, separators=(",", ":")) for run in figures["runs"])
    others = json.dumps({name: value for name, value in figures.items() if name != "runs"})
    write_text(folder / "figures.json", f'{others[:-1]},\n"runs": [\n{runs}\n]}}\n')
    _plot(arms_of(figures, "test")).savefig(folder / "study.png", dpi=110)
    text = "\n\n".join(tables(figures)) + "\n"
    write_text(folder / "tables.md", text)
    return text


def tables(figures: dict[str, Any]) -> list[str]:
    arms = arms_of(figures, "test")
    return [_accuracy(arms, figures["warm_start_greedy"]), _cost(arms), _tuning(arms_of(figures, "tuning"))]


def arms_of(figures: dict[str, Any], stage: str) -> Arms:
    arms = defaultdict(list)
    for run in figures["runs"]:
        if run["stage"] == stage:
            arms[run["arm"]].append(run)
    return arms


def _accuracy(arms: Arms, warm_start_greedy: str) -> str:
    plain = arms[PLAIN]
    lines = [["warm start", span(outcomes(plain, 0)), "", "", _percent([warm_start_greedy])]]
    for arm, runs in arms.items():
        final = outcomes(runs, -1)
        lead = "" if arm == PLAIN else span(final - outcomes(plain, -1), "+")
        needed = "{} ({} to {})".format(*map(_share, share_of_tokens(runs, plain)))
        lines.append([arm, span(final), lead, needed, _percent([run["greedy"] for run in runs])])
    return table(["accuracy, %", f"over {PLAIN}", f"tokens to {PLAIN}'s accuracy", "greedy"], lines)


def _cost(arms: Arms) -> str:
    def mean(runs: Runs, name: str) -> float:
        return fmean(sum(run["steps"][name]) for run in runs)

    totals = ("queries", "generated_tokens", "trained_tokens", "seconds", "branches")
    lines = []
    for arm, runs in arms.items():
        silent = mean(runs, "silent_queries") / mean(runs, "queries")
        repeated = f"{mean(runs, 'repeated_branches') / mean(runs, 'branches'):.0%}" if mean(runs, "branches") else ""
        lines.append([arm, *(f"{mean(runs, name):,.0f}" for name in totals), repeated, f"{silent:.0%}"])
    return table([*(name.replace("_", " ") for name in totals), "repeated", "silent queries"], lines)


def _tuning(arms: Arms) -> str:
    """Each learning rate's accuracy on the tuning tasks, halfway and at the end."""
    lines = [
        [arm, *(", ".join(_percent([each["solved"]]) for each in run["validations"]) for run in runs)]
        for arm, runs in arms.items()
    ]
    return table([f"{run['learning_rate']:g}" for run in arms[PLAIN]], lines)


def _percent(solved: list[str]) -> str:
    return f"{100 * as_array(solved).mean():.1f}"


def _share(share: float) -> str:
    return f"{share:.2f}" if math.isfinite(share) else "never"


def span(values: Any, sign: str = "") -> str:
    mean, low, high = interval(values)
    return f"{mean:{sign}.1f} ({low:{sign}.1f} to {high:{sign}.1f})"


def table(columns: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (["", *columns], ["---"] * (len(columns) + 1), *lines))


def _plot(arms: Arms) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for arm, runs in arms.items():
        thousands = tokens_at_tests(runs).mean(0) / 1000
        means, lows, highs = zip(*(interval(outcomes(runs, place)) for place in range(len(thousands))), strict=True)
        (line,) = axes.plot(thousands, means, marker="o", label=arm)
        axes.fill_between(thousands, lows, highs, color=line.get_color(), alpha=0.12, linewidth=0)
    axes.set(xlabel="generated tokens, thousands (branches included)", ylabel="test accuracy, %")
    axes.set_title(f"Mean of {len(arms[PLAIN])} seeds, with 95% intervals")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure
