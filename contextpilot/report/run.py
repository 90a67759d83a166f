"""The view of a training run: the curves and trees of each experiment in a monitor folder."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from contextpilot.report import curves
from contextpilot.report.metadata import FOLDER, RunMetadata
from contextpilot.report.page import Page
from contextpilot.report.reading import Damaged, check_ending, check_tree, parse, read_bytes
from contextpilot.report.sampling import in_turn, spread_out
from contextpilot.report.trees import Origin, tree_summary
from contextpilot.rollout.tree import Tree

_FOLDERS = {"training": "trajectories", "validation": "validation_data"}
_TREE_FILE = re.compile(r"(.*)_step_(\d+)_query_(\d+)\.json", re.DOTALL)


@dataclass(frozen=True, order=True)
class _File:
    experiment: str
    split: str
    step: int
    query: int
    path: Path


def find_monitor(path: Path) -> Path | None:
    """A run that has only just begun has little more than the folder."""
    signs = (curves.METRICS, curves.VALIDATIONS, FOLDER, *_FOLDERS.values())
    for folder in (path / "monitor", path):
        if folder.is_dir() and (folder.name == "monitor" or any((folder / sign).exists() for sign in signs)):
            return folder
    return None


def run_view(page: Page, monitor: Path) -> dict[str, Any]:
    legends = _legends(page, monitor)
    training, validation = curves.training_steps(page, monitor), curves.validation_steps(page, monitor)
    trees = _trees(page, monitor, legends)

    def describe(name: str) -> dict[str, Any]:
        legend = legends.get(name)
        return {
            "name": name,
            "method": legend and f"{legend.branching} branching, {legend.credit} credit",
            "thresholds": _origin(page, monitor, legend).thresholds or page.thresholds,
            "training": curves.as_columns(training.get(name, {})),
            "validation": curves.as_columns(validation.get(name, {})),
            "trees": trees.get(name, []),
        }

    names = sorted({*legends, *training, *validation, *trees})
    latest = names.index([*names, *training][-1]) if names else None
    return {"view": "run", "experiments": [describe(name) for name in names], "latest": latest}


def origin_of_tree(page: Page, path: Path) -> Origin:
    """A tree that still lies in its monitor folder is read with its experiment's legend."""
    named, monitor = _TREE_FILE.fullmatch(path.name), path.parent.parent
    return _origin(page, monitor, _legends(page, monitor).get(unquote(named[1])) if named else None)


def _legends(page: Page, monitor: Path) -> dict[str, RunMetadata]:
    legends = {}
    for path in sorted((monitor / FOLDER).glob("*.json")):
        with page.skipping(path):
            legend = parse(RunMetadata, read_bytes(path))
            legends[legend.experiment] = legend
    return legends


def _origin(page: Page, monitor: Path, legend: RunMetadata | None) -> Origin:
    if legend is None:
        return Origin()
    return Origin((legend.cleanup_tokens, legend.stop_tokens), page.vocabulary_at(monitor / FOLDER / legend.tokenizer))


def _tree_files(page: Page, monitor: Path, legends: Iterable[RunMetadata]) -> set[_File]:
    places: list[tuple[str, Path, str | None]] = [(split, monitor / name, None) for split, name in _FOLDERS.items()]
    places += [("validation", Path(each.validation_dir), each.experiment) for each in legends if each.validation_dir]
    files = set()
    for split, folder, owner in places:
        for path in sorted(folder.glob("*.json")):
            named = _TREE_FILE.fullmatch(path.name)
            if owner is not None and not (named and unquote(named[1]) == owner):
                continue
            with page.skipping(path):
                if not named:
                    raise Damaged("its name has no experiment, step and query")
                files.add(_File(unquote(named[1]), split, int(named[2]), int(named[3]), path))
    return files


def _trees(page: Page, monitor: Path, legends: Mapping[str, RunMetadata]) -> dict[str, list[dict[str, Any]]]:
    """By experiment. Those that the page has no room for are only named."""
    held: dict[_File, dict[str, Any]] = {}
    for file in _sampling_order(_tree_files(page, monitor, legends.values())):
        with page.skipping(file.path):
            if page.is_full:
                check_ending(file.path)
                held[file] = {}
                continue
            tree = check_tree(parse(Tree, read_bytes(file.path)))
            part = page.add_tree(tree, file.path, _origin(page, monitor, legends.get(file.experiment)))
            held[file] = tree_summary(tree) | {"part": part}
    if not all(held.values()):
        page.notes.append(
            f"This page holds a sample of {sum(map(bool, held.values())):,} of the {len(held):,} trees, spread evenly "
            f"over the steps, to stay near --megabytes {page.budget / 1e6:g}. The curves are not sampled. "
            "Any other tree opens with: contextpilot view FILE"
        )
    trees = defaultdict(list)
    for file in sorted(held):
        trees[file.experiment].append(
            {"split": file.split, "step": file.step, "file": page.name(file.path)} | held[file]
        )
    return trees


def _sampling_order(files: Iterable[_File]) -> Iterator[_File]:
    groups: Mapping[tuple[str, str], dict[int, list[_File]]] = defaultdict(lambda: defaultdict(list))
    for file in sorted(files):
        groups[file.experiment, file.split][file.step].append(file)
    return in_turn(list(in_turn(spread_out(list(steps.values())))) for steps in groups.values())
