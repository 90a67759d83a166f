"""Several task files in one evaluation: a folder for each, and one table with a column for each and their mean."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from contextpilot.batch.evaluation.output import aligned, systems_of
from contextpilot.batch.evaluation.report import Report
from contextpilot.batch.outputs import BENCHMARKS_CSV, RUN, write_csv
from contextpilot.batch.tally import as_text
from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.settings import Settings

# A data set is often published as a folder of its name, with such files in it.
_SPLIT = re.compile(r"(train|val|validation|dev|test|data)(-\d+-of-\d+)?$")


def settings_by_benchmark(files: Sequence[str], settings: Settings) -> dict[str, Settings]:
    """Name each file's benchmark, and return the settings that evaluate it alone, into a folder of that name."""
    folder = settings.batch.folder("eval")
    if settings.batch.instances_file:
        raise UserError("INSTANCES_FILE lists the tasks of one file. Unset it, or evaluate one file at a time.")
    if (folder / RUN).exists():
        raise UserError(f"{folder} holds the trials of a single file. Set another RESULTS_DIR for several.")
    paths = [expand_home(file).absolute() for file in files]
    stems = Counter(path.stem for path in paths)
    names = []
    for path in paths:
        is_telling = stems[path.stem] == 1 and not _SPLIT.match(path.stem)
        names.append(path.stem if is_telling else f"{path.parent.name}-{path.name}")
    by_name = {}
    for file, name in zip(files, names, strict=True):
        if names.count(name) > 1 or name in ("", "..", BENCHMARKS_CSV):
            raise UserError(f"{file} is named twice, or has no name of its own for its column and its folder.")
        evaluation = settings.evaluation.model_copy(update={"file": file})
        batch = settings.batch.model_copy(update={"results_dir": str(folder / name)})
        by_name[name] = settings.model_copy(update={"evaluation": evaluation, "batch": batch})
    return by_name


def summarize(reports: Mapping[str, Report], folder: Path) -> list[str]:
    """Save the table of accuracies, and return its lines. The mean weighs each benchmark alike."""
    by_system: dict[str, list[float | None]] = {}
    for report in reports.values():
        for system, metrics in systems_of(report.overall).items():
            by_system.setdefault(system, []).append(metrics.accuracy.value if metrics.accuracy else None)
    for shares in by_system.values():
        known = [share for share in shares if share is not None]
        shares.append(fmean(known) if len(known) == len(shares) else None)

    header = ["system", *map(as_text, reports), "mean"]
    write_csv(folder / BENCHMARKS_CSV, [header, *([system, *shares] for system, shares in by_system.items())])
    table = [["accuracy, %", *(name if name.isprintable() else ascii(name) for name in reports), "mean"]]
    for system, shares in by_system.items():
        table.append([system, *("-" if share is None else f"{100 * share:.1f}" for share in shares)])
    return aligned(table)
