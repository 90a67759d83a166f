"""From a path to its page."""

import os
from pathlib import Path
from typing import Any

from contextpilot.batch.results import RUN
from contextpilot.batch.trial import Trial
from contextpilot.errors import UserError
from contextpilot.files import replacing
from contextpilot.outputs import make_room
from contextpilot.report.html import is_report, render
from contextpilot.report.integrity import check_ending
from contextpilot.report.page import Page
from contextpilot.report.results import origin_of_trial, results_view
from contextpilot.report.run import find_monitor, origin_of_tree, run_view
from contextpilot.report.vocabulary import Vocabulary
from contextpilot.rollout.tree import Tree

_KINDS = "Give a run's folder or its monitor folder, a results folder, or the file of a tree or a trial."


def write_report(
    path: Path, out: Path, megabytes: float, tokenizer: str | None = None, thresholds: tuple[int, int] | None = None
) -> Page:
    """Write the page of `path` to `out`. `tokenizer` and `thresholds` serve the trees that have none recorded."""
    if out.suffix.lower() not in (".html", ".htm"):  # So a slip overwrites none of the files that it reads.
        raise UserError(f"--out {out} must name an .html file.")
    if os.path.isdir(out):
        raise UserError(f"--out {out} is a folder. Name an .html file.")
    try:
        if not path.exists():
            raise UserError(f"{path} does not exist. {_KINDS}")
        path = path.resolve()
        root = path if path.is_dir() else path.parent
        page = Page(root, megabytes * 1e6, Vocabulary.named(tokenizer) if tokenizer else None, thresholds)
        page.finish(_view(page, path) | {"title": path.parent.name if path.name == "monitor" else path.name})
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error
    try:
        with replacing(out) as scratch:
            scratch.write_bytes(render(page.parts).encode())
            make_room(out, is_report)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}.") from error
    return page


def _view(page: Page, path: Path) -> dict[str, Any]:
    if not path.is_dir():
        return {"view": "tree", "part": _one_tree(page, path)}
    if (path / RUN).is_file() or any(path.glob("*/trial_*.json")):
        return results_view(page, path)
    if monitor := find_monitor(path):
        return run_view(page, monitor)
    raise UserError(f"{path} holds no run and no results. {_KINDS}")


def _one_tree(page: Page, path: Path) -> str:
    try:
        check_ending(path)
        if trial := Trial.load(path):
            return page.add_tree(trial.tree, path, origin_of_trial(page, path, trial.trial_idx))
        return page.add_tree(Tree.load(path), path, origin_of_tree(page, path))
    except UserError as error:
        raise UserError(f"{error} {_KINDS}") from error
