"""The study's tables, plot and raw figures."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from benchmarks.study.design import PLAIN
from benchmarks.study.intervals import as_array, interval, outcomes
from contextpilot.files import write_text

Arms = dict[str, list[dict[str, Any]]]


def write_report(figures: dict[str, Any], folder: Path) -> str:
    runs = ",\n".join(json.dumps(run, separators=(",", ":")) for run in figures["runs"])
    others = json.dumps({name: value for name, value in figures.items() if name != "runs"})
    write_text(folder / "figures.json", f'{others[:-1]},\n"runs": [\n{runs}\n]}}\n')
    _plot(_arms(figures, "test")).savefig(folder / "study.png", dpi=110)
    text = "\n\n".join(tables(figures)) + "\n"
    write_text(folder / "tables.md", text)
    return text


def tables(figures: dict[str, Any]) -> list[str]:
    arms = _arms(figures, "test")
    tuning = _arms(figures, "tuning")
    rates = [f"tuning accuracy at {run['learning_rate']:g}" for run in tuning[PLAIN]]
    tuned = [[arm, *(f"{100 * outcomes([run], -1).mean():.1f}" for run in runs)] for arm, runs in tuning.items()]
    greedy = _greedy(arms, as_array([figures["warm_start_greedy"]]))
    return [_accuracy(arms), greedy, _cost(arms), _conduct(arms), table(rates, tuned)]


def _arms(figures: dict[str, Any], stage: str) -> Arms:
    arms = defaultdict(list)
    for run in figures["runs"]:
        if run["stage"] == stage:
            arms[run["arm"]].append(run)
    return arms


def _accuracy(arms: Arms) -> str:
    plain, half = outcomes(arms[PLAIN], -1), len(arms[PLAIN][0]["validations"]) // 2
    lines = [["warm start", span(outcomes(arms[PLAIN], 0)), by_seed(arms[PLAIN], 0), "", "", ""]]
    for arm, runs in arms.items():
        final = outcomes(runs, -1)
        lead = "" if arm == PLAIN else span(final - plain, "+")
        gain = span(final - outcomes(runs, 0), "+")
        lines.append([arm, span(final), by_seed(runs, -1), gain, lead, span(outcomes(runs, half))])
    return table(["accuracy, %", "by seed", "over the warm start", f"over {PLAIN}", "at half the tokens"], lines)


def _greedy(arms: Arms, warm: Any) -> str:
    finals = {arm: as_array([run["greedy"] for run in runs]) for arm, runs in arms.items()}
    lines = [[arm, span(final), span(final - warm, "+")] for arm, final in finals.items()]
    return table(["greedy accuracy, %", "over the warm start"], [["warm start", span(warm), ""], *lines])


def _cost(arms: Arms) -> str:
    names = ("queries", "generated_tokens", "trained_tokens", "seconds")
    lines = [
        [arm, f"{runs[0]['learning_rate']:g}"]
        + [f"{fmean(sum(run['steps'][name]) for run in runs):,.0f}" for name in names]
        + [f"{fmean(share for run in runs for share in run['steps']['no_signal_share']):.0%}"]
        for arm, runs in arms.items()
    ]
    return table(["learning rate", *(name.replace("_", " ") for name in names), "queries with no signal"], lines)


def _conduct(arms: Arms) -> str:
    names = ["peak_tokens", "cleanups", "turns", "calls/searchEngine", "calls/readChunk", "calls/note"]
    names.append("calls/deleteContext")
    moments = [("warm start", arms[PLAIN], 0), *((arm, runs, -1) for arm, runs in arms.items())]
    lines = [
        [title, *(f"{fmean(run['validations'][place][name] for run in runs):.3g}" for name in names)]
        for title, runs, place in moments
    ]
    return table(["peak context", "forced cleanups", "turns", "searches", "reads", "notes", "deletions"], lines)


def by_seed(runs: list[dict[str, Any]], place: int) -> str:
    return ", ".join(f"{100 * share:.1f}" for share in outcomes(runs, place).mean(1))


def span(values: Any, sign: str = "") -> str:
    mean, low, high = interval(values)
    return f"{mean:{sign}.1f} ({low:{sign}.1f} to {high:{sign}.1f})"


def table(columns: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (["", *columns], ["---"] * (len(columns) + 1), *lines))


def _plot(arms: Arms) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for arm, runs in arms.items():
        steps = [validation["step"] for validation in runs[0]["validations"]]
        tokens = [fmean(sum(run["steps"]["generated_tokens"][:step]) for run in runs) / 1000 for step in steps]
        means, lows, highs = zip(*(interval(outcomes(runs, place)) for place in range(len(steps))), strict=True)
        (line,) = axes.plot(tokens, means, marker="o", label=arm)
        axes.fill_between(tokens, lows, highs, color=line.get_color(), alpha=0.12, linewidth=0)
    axes.set(xlabel="generated tokens, thousands (branches included)", ylabel="test accuracy, %")
    axes.set_title(f"Mean of {len(arms[PLAIN])} seeds, with 95% intervals")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure
