"""What the readers of CSV and Excel files share."""

from collections.abc import Callable, Sequence
from typing import Any

from contextpilot.tasks.formats.text_file import BadText

IsHeader = Callable[[Sequence[str]], bool]
HEADER_LINES = 20
_LONGEST_LIST = 100_000


class Cell(str):
    """The text of a table's cell. A table has no lists, so a list may be written out in one."""


def as_cell(value: Any) -> Any:
    return Cell(value) if isinstance(value, str) and len(value) < _LONGEST_LIST else value


def column_names(heading: Sequence[str]) -> list[str]:
    """Name every column up to the last one with a heading: a spreadsheet pads its rows with empty cells."""
    names = []
    for number, name in enumerate(heading, start=1):
        if name.strip() and heading.count(name) > 1:
            raise BadText(f"the header names the column {name[:60]!r} twice")
        names.append(name if name.strip() else f"column {number}")
    width = max(number for number, name in enumerate(heading, start=1) if name.strip())
    return names[:width]


def no_header(first_line: str, hint: str = "") -> BadText:
    return BadText(
        f"there is no header that names the columns `question`, `answer` and `document` (or `document_path`){hint}. "
        f"The first line is {first_line.strip()[:200]!r}. Name other columns with `--column question=NAME` for "
        "`contextpilot data`, or with contextpilot.columns.question=NAME for a run"
    )
