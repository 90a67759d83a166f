"""Turn a file in any known layout into training parquet that stands alone."""

from itertools import chain
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.tasks.layouts.table import Columns
from contextpilot.tasks.parsing import parse_rows
from contextpilot.tasks.sources import are_siblings, check_not_in_source
from contextpilot.tasks.writer import first_row_of_ours, full_row, write_rows


def convert(source: Path, out: Path, columns: Columns | None = None) -> int:
    """Write the tasks of `source` to `out`, and return how many there are."""
    source, out = expand_home(source), expand_home(out)
    if out.suffix != ".parquet":
        raise UserError(f"The output {out} must be named *.parquet.")
    check_not_in_source(out, source)
    parsed = parse_rows(source, columns=columns)
    first = next(parsed)

    earlier = (first_row_of_ours(out) or {}).get("extra_info") or {}
    is_conversion = "rubric" in earlier
    has_same_tasks = is_conversion and earlier["instance_id"] == first.task.id
    if out.exists() and are_siblings(source, out) and not has_same_tasks:
        raise UserError(
            f"The output {out} is another shard of the input's data set, and would be lost. To convert all the "
            f"shards, give their folder or a glob in quotes: contextpilot data convert '{source.parent}/*{out.suffix}' "
            "OUT. To replace it, delete it first."
        )
    # A shell makes `convert *.parquet` of any two files in one folder.
    may_be_input = source.suffix == out.suffix and source.resolve().parent == out.resolve().parent
    is_earlier_output = has_same_tasks if may_be_input else is_conversion
    rows = (full_row(row.task, document=row.content.text()) for row in chain([first], parsed))
    return write_rows(rows, out, is_earlier_output=lambda _: is_earlier_output)
