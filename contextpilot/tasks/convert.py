"""Turn a file in any known layout into training parquet that stands alone."""

from pathlib import Path
from typing import Any

from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.tasks.parsing import ParsedRow, parse_rows
from contextpilot.tasks.writer import task_row, write_rows


def convert(source: Path, out: Path) -> int:
    """Write the tasks of `source` to `out`, and return how many there are."""
    source, out = expand_home(source), expand_home(out)
    if out.suffix != ".parquet":
        raise UserError(f"The output {out} must be named *.parquet.")
    if out.resolve() == source.resolve():
        raise UserError(f"The output {out} would replace the input. Choose another name.")
    return write_rows(map(_standing_alone, parse_rows(source)), out)


def _standing_alone(row: ParsedRow) -> dict[str, Any]:
    task = row.task
    fields = task_row(
        task_id=task.id, question=task.question, answer=task.answer, source=task.source, document=row.content.text()
    )
    fields["extra_info"] |= {"category": task.category, "rubric": task.rubric}
    return fields
