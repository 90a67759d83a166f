"""The view of a training run: the curves and trees of each experiment in a monitor folder."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from contextpilot.report import curves
from contextpilot.report.integrity import check_ending
from contextpilot.report.metadata import FOLDER, RunMetadata
from contextpilot.report.page import Page
from contextpilot.report.sampling import interleave, spread_out
from contextpilot.report.trees import Origin, tree_summary
from contextpilot.rollout.tree import Tree

_FOLDERS = {"training": "trajectories", "validation": "validation_data"}
_TREE_FILE = re.compile(r"(.*)_step_(\d+)_query_(\d+)\.json", re.DOTALL)


class _TreeFile(NamedTuple):
    experiment: str
    split: str
    step: int
    query: int
    path: Path


def find_monitor(path: Path) -> Path | None:
    """The monitor folder at or in `path`. A run that has only just begun has little more than the folder."""
    signs = (curves.METRICS, curves.VALIDATIONS, FOLDER, *_FOLDERS.values())
    for folder in (path / "monitor", path):
        if folder.is_dir() and (folder.name == "monitor" or any((folder / sign).exists() for sign in signs)):
            return folder
    return None


def run_view(page: Page, monitor: Path) -> dict[str, Any]:
    metadata = _read_metadata(page, monitor)
    training, validation = curves.training_steps(page, monitor), curves.validation_steps(page, monitor)
    trees = _add_trees(page, monitor, metadata)

    def describe(name: str) -> dict[str, Any]:
        recorded = metadata.get(name)
        return {
            "name": name,
            "method": recorded and f"{recorded.branching} branching, {recorded.credit} credit",
            "thresholds": _origin(monitor, recorded).thresholds or page.thresholds,
            "training": curves.as_columns(training.get(name, {})),
            "validation": curves.as_columns(validation.get(name, {})),
            "trees": trees.get(name, []),
        }

    names = sorted({*metadata, *training, *validation, *trees})
    latest = names.index([*names, *training][-1]) if names else None
    return {"view": "run", "experiments": [describe(name) for name in names], "latest": latest}


def origin_of_tree(page: Page, path: Path) -> Origin:
    """What its experiment's metadata says, if the tree still lies in its monitor folder."""
    named, monitor = _TREE_FILE.fullmatch(path.name), path.parent.parent
    return _origin(monitor, _read_metadata(page, monitor).get(unquote(named[1])) if named else None)


def _read_metadata(page: Page, monitor: Path) -> dict[str, RunMetadata]:
    by_experiment = {}
    for path in sorted((monitor / FOLDER).glob("*.json")):
        with page.skipping():
            metadata = RunMetadata.load(path)
            by_experiment[metadata.experiment] = metadata
    return by_experiment


def _origin(monitor: Path, metadata: RunMetadata | None) -> Origin:
    if metadata is None:
        return Origin()
    return Origin((metadata.cleanup_tokens, metadata.stop_tokens), monitor / FOLDER / metadata.tokenizer)


def _tree_files(page: Page, monitor: Path, metadata: Iterable[RunMetadata]) -> Iterator[_TreeFile]:
    # A validation folder that was set apart may also hold files of other runs.
    folders: list[tuple[str, Path, str | None]] = [(split, monitor / name, None) for split, name in _FOLDERS.items()]
    folders += [("validation", Path(each.validation_dir), each.experiment) for each in metadata if each.validation_dir]
    for split, folder, owner in folders:
        for path in sorted(folder.glob("*.json")):
            named = _TREE_FILE.fullmatch(path.name)
            if named and owner in (None, unquote(named[1])):
                yield _TreeFile(unquote(named[1]), split, int(named[2]), int(named[3]), path)
            elif owner is None:
                page.damaged.append(f"{page.name(path)} has no experiment, step and query in its name.")


def _add_trees(page: Page, monitor: Path, metadata: Mapping[str, RunMetadata]) -> dict[str, list[dict[str, Any]]]:
    """Add trees until the page is full, and list all by experiment. Those with no room are only named."""
    summaries: dict[_TreeFile, dict[str, Any]] = {}
    for file in _sampling_order(set(_tree_files(page, monitor, metadata.values()))):
        with page.skipping():
            check_ending(file.path)
            if page.is_full:
                summaries[file] = {}
                continue
            tree = Tree.load(file.path)
            part = page.add_tree(tree, file.path, _origin(monitor, metadata.get(file.experiment)))
            summaries[file] = tree_summary(tree) | {"part": part}
    held = sum(map(bool, summaries.values()))
    if held < len(summaries):
        page.notes.append(
            f"This page holds a sample of {held:,} of the {len(summaries):,} trees, spread evenly over the steps, "
            f"to stay near --megabytes {page.budget / 1e6:g}. The curves are not sampled. "
            "Any other tree opens with: contextpilot view FILE"
        )
    trees = defaultdict(list)
    for file, summary in sorted(summaries.items()):
        trees[file.experiment].append({"split": file.split, "step": file.step, "file": page.name(file.path)} | summary)
    return trees


def _sampling_order(files: Iterable[_TreeFile]) -> Iterator[_TreeFile]:
    """Take turns between the experiments and splits, and within each between its steps."""
    groups: Mapping[tuple[str, str], dict[int, list[_TreeFile]]] = defaultdict(lambda: defaultdict(list))
    for file in sorted(files):
        groups[file.experiment, file.split][file.step].append(file)
    spread_steps = [spread_out(list(steps.values())) for steps in groups.values()]
    return interleave(interleave(steps) for steps in spread_steps)
