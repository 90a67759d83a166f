"""From the paths to their page."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from contextpilot.batch.evaluation.compare import check_same_tasks
from contextpilot.batch.results import RUN, Results
from contextpilot.batch.trial import Trial
from contextpilot.errors import UserError
from contextpilot.outputs import replace_output
from contextpilot.report.html import is_report, render
from contextpilot.report.integrity import check_ending
from contextpilot.report.page import Page
from contextpilot.report.results import origin_of_trial, results_view
from contextpilot.report.run import find_monitor, origin_of_tree, run_view
from contextpilot.report.vocabulary import Vocabulary
from contextpilot.rollout.tree import Tree

_KINDS = "Give a run's folder or its monitor folder, a results folder, or the file of a tree or a trial."


def write_report(
    paths: Sequence[Path],
    out: Path,
    megabytes: float,
    tokenizer: str | None = None,
    thresholds: tuple[int, int] | None = None,
) -> Page:
    """Write the page of `paths` to `out`. `tokenizer` and `thresholds` serve the trees that have none recorded."""
    if out.suffix.lower() not in (".html", ".htm"):  # So a slip overwrites none of the files that it reads.
        raise UserError(f"--out {out} must name an .html file.")
    if os.path.isdir(out):
        raise UserError(f"--out {out} is a folder. Name an .html file.")
    try:
        for path in paths:
            if not path.exists():
                raise UserError(f"{path} does not exist. {_KINDS}")
        paths = list(dict.fromkeys(path.resolve() for path in paths))
        common = Path(os.path.commonpath(paths))
        root = common if common.is_dir() else common.parent
        page = Page(root, megabytes * 1e6, Vocabulary.named(tokenizer) if tokenizer else None, thresholds)
        view = _folders_view(page, paths) if common.is_dir() else {"view": "tree", "part": _one_tree(page, common)}
        page.finish(view | {"title": common.parent.name if common.name == "monitor" else common.name})
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or paths[0]}: {error.strerror or error}.") from error
    replace_output(out, render(page.parts), is_report)
    return page


def _folders_view(page: Page, paths: Sequence[Path]) -> dict[str, Any]:
    results, monitors = [], []
    for path in paths:
        if not path.is_dir():
            raise UserError(f"{path} is a file. A tree or a trial is viewed alone; only folders share a page.")
        if (path / RUN).is_file() or any(path.glob("*/trial_*.json")):
            results.append(path)
        elif monitor := find_monitor(path):
            monitors.append(monitor)
        else:
            raise UserError(f"{path} holds no run and no results. {_KINDS}")
    monitors = list(dict.fromkeys(monitors))
    view: dict[str, Any] = {}
    for number, (name, monitor) in enumerate(_named(monitors).items(), start=1):
        page.share = number / (len(monitors) + len(results))
        run = run_view(page, monitor)
        for experiment in run["experiments"] if len(monitors) > 1 else ():
            experiment["name"] = f"{name}: {experiment['name']}"
        if view:
            view |= {"experiments": view["experiments"] + run["experiments"], "latest": view["latest"] or 0}
        else:
            view = run
    page.share = 1
    if results:
        _check_pairable(results)
        view = view | results_view(page, _named(results)) | ({"view": "overview"} if monitors else {})
    return view


def _named(folders: Sequence[Path]) -> dict[str, Path]:
    """Name each folder by the part of its path that the others do not share."""
    common = Path(os.path.commonpath(folders)) if folders else Path()
    start = common.parent if common in folders else common
    return {str(folder.relative_to(start)).removesuffix("/monitor"): folder for folder in folders}


def _check_pairable(folders: Sequence[Path]) -> None:
    opened = []
    for folder in folders if len(folders) > 1 else ():
        with suppress(UserError):  # The view lists a damaged record itself.
            opened.append(Results.open(folder))
    for other in opened[1:]:
        check_same_tasks(opened[0], other)


def _one_tree(page: Page, path: Path) -> str:
    try:
        check_ending(path)
        if trial := Trial.load(path):
            return page.add_tree(trial.tree, path, origin_of_trial(page, path, trial.trial_idx))
        return page.add_tree(Tree.load(path), path, origin_of_tree(page, path))
    except UserError as error:
        raise UserError(f"{error} {_KINDS}") from error
