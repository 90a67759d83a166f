"""Turn a file in any known layout into a task file that stands alone."""

from itertools import chain
from pathlib import Path

from contextpilot.tasks.layouts.registry import Columns
from contextpilot.tasks.output import check_output, earlier_first_row, holds_task, refuse_sibling_shard, write_tasks
from contextpilot.tasks.parsing import parse_rows


def convert(source: Path, out: Path, columns: Columns | None = None) -> int:
    """Write the tasks of `source` to `out`, and return how many there are."""
    check_output(out, source)
    parsed = parse_rows(source, columns=columns)
    first = next(parsed)

    earlier = earlier_first_row(out, "convert")
    has_same_tasks = earlier is not None and holds_task(earlier, first.task)
    if not has_same_tasks:
        refuse_sibling_shard(source, out, "convert")
    # A shell makes `convert *.parquet` of any two files in one folder.
    may_be_input = source.suffix == out.suffix and source.resolve().parent == out.resolve().parent
    is_earlier_output = has_same_tasks if may_be_input else earlier is not None
    tasks = ((row.task, row.content.text()) for row in chain([first], parsed))
    return write_tasks(tasks, out, "convert", replace=is_earlier_output)
