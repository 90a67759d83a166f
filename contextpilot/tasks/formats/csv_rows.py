"""The rows of a CSV file, as objects keyed by its header. Bad input raises ValueError or csv.Error."""

import csv
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from contextpilot.tasks import limits
from contextpilot.tasks.formats.text_file import BadText, Located, check_decoded, read_lines
from contextpilot.tasks.layouts.table import is_header

_DELIMITERS = ",;\t|"
_HEADER_LINES = 20
_HEADER_CHARS = 1 << 16


def csv_rows(path: Path) -> Iterator[Located]:
    # The limit is the process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARS))
    lines = read_lines(path)
    skipped, header, delimiter = _find_header(lines)
    # A header typed as `a, b` tells that such a space belongs to no cell.
    padded = f"{delimiter} " in header
    reader = csv.reader(chain([header], lines), delimiter=delimiter, skipinitialspace=padded, strict=True)
    heading = next(reader)
    names = _names(heading)
    line = skipped + reader.line_num + 1
    for cells in reader:
        if cells != heading and any(cell and not cell.isspace() for cell in cells):
            yield line, _row(names, cells, delimiter)
        line = skipped + reader.line_num + 1


def _find_header(lines: Iterator[str]) -> tuple[int, str, str]:
    """Find the first line that names known columns. Return how many lines lie above it, the line and its delimiter."""
    for above, line in enumerate(islice(lines, _HEADER_LINES)):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:_HEADER_CHARS]], delimiter=delimiter, skipinitialspace=True), [])
            if is_header(cells):
                check_decoded(line)
                return above, line, delimiter
    raise BadText(
        "there is no header that names the columns `question`, `answer` and `document` (or `document_path`), "
        "with commas, semicolons, tabs or bars between them"
    )


def _names(heading: list[str]) -> list[str | None]:
    names = [name if name.strip() else None for name in heading]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise BadText(f"the header names the column {name[:60]!r} twice")
    return names


def _row(names: list[str | None], cells: list[str], delimiter: str) -> dict[str, Any] | ValueError:
    try:
        for cell in cells:
            check_decoded(cell)
    except BadText as error:
        return error
    # A spreadsheet pads its rows with empty cells, and its header too.
    width = max(number for number, name in enumerate(names, start=1) if name)
    if len(cells) < width or any(cell.strip() for cell in cells[width:]):
        return BadText(
            f"the header names {width} cells and it has {len(cells)}. Give every cell, and put double quotes "
            f"around one that holds {delimiter!r} or a line break"
        )
    named = enumerate(zip(names[:width], cells, strict=False), start=1)
    return {name or f"column {number}": cell for number, (name, cell) in named}
