"""Writes OUTPUT_INDEX. It replaces a selection of the same results folder, and sets any other file aside."""

import hashlib
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from contextpilot.batch.outputs import RUN, SELECTED, SUMMARY, WRITTEN_SELECTIONS, write_output
from contextpilot.batch.results import Results
from contextpilot.batch.resume import is_edited
from contextpilot.errors import UserError
from contextpilot.files import read_text
from contextpilot.outputs import make_room
from contextpilot.tasks.reader import stream_tasks
from contextpilot.tasks.selection import write_selection


def replace_selection(
    source: Path, ids: Collection[str], output: Path, folder: Path, columns: Mapping[str, str]
) -> None:
    """Write the chosen rows. Until they are whole, the earlier selection stays."""
    # Beside the output, since rows name their documents relative to it. It ends as the output does, or a glob of
    # shards such as `*[0-9].parquet` would take it for one of them.
    scratch = output.with_name(f".{uuid.uuid4().hex}.{output.name}")
    try:
        write_selection(source, ids, scratch, columns)
        written = _remember(folder, [_digest(scratch)])
        make_room(output, lambda path: path.is_file() and _digest(path) in written)
        scratch.replace(output)
    except OSError as error:
        raise UserError(f"Cannot write {output}: {error.strerror}.") from error
    except UserError as error:
        raise UserError(str(error).replace(str(scratch), str(output))) from error
    finally:
        scratch.unlink(missing_ok=True)


def adopt_unrecorded_selection(folder: Path) -> None:
    """Recognize the selection of a run that finished before digests were kept: by its path, and by its tasks."""
    if (folder / WRITTEN_SELECTIONS).exists() or not ((folder / RUN).is_file() and (folder / SUMMARY).is_file()):
        return
    results = Results.open(folder)
    output = Path(results.run.settings.get("contextpilot.filter.output_index") or folder / SELECTED)
    is_ours = output.is_file() and _has_only_tasks_of(results, output)
    _remember(folder, [_digest(output)] if is_ours else [])


def _has_only_tasks_of(results: Results, path: Path) -> bool:
    tried = results.tasks
    try:
        tasks = () if _is_empty(path) else stream_tasks(path, results.folder, store=False)
        return all(task.id in tried and not is_edited(tried[task.id], task) for task in tasks)
    except (UserError, OSError, pa.ArrowException):
        return False


def _is_empty(selection: Path) -> bool:
    """Whether it has no rows, for which the task reader would refuse it."""
    if selection.suffix.lower() == ".parquet":
        return pq.read_metadata(selection).num_rows == 0
    return not selection.read_bytes().strip(b"[]\n")


def _remember(folder: Path, digests: list[str]) -> set[str]:
    """Add to the digests of the selections that the folder has written, and return them all."""
    record = folder / WRITTEN_SELECTIONS
    earlier = read_text(record, "the record of selections").split()[1:] if record.is_file() else []
    written = {*earlier, *digests}
    write_output(record, "\n".join(["sha256", *sorted(written), ""]))
    return written


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
