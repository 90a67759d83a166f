"""The rows of a CSV file, as objects keyed by its header. Bad input raises ValueError or csv.Error."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from contextpilot.tasks import limits
from contextpilot.tasks.formats.tables import HEADER_LINES, IsHeader, as_cell, column_names, no_header
from contextpilot.tasks.formats.text_file import BadText, Located, check_decoded, read_lines

_DELIMITERS = ",;\t|"
_HEADER_CHARS = 1 << 16


def csv_rows(path: Path, is_header: IsHeader) -> Iterator[Located]:
    # The limit is the process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARS))
    lines = read_lines(path)
    skipped, header, delimiter = _find_header(lines, is_header)
    # A header typed as `a, b` tells that such a space belongs to no cell.
    padded = f"{delimiter} " in header
    reader = csv.reader(chain([header], lines), delimiter=delimiter, skipinitialspace=padded, strict=True)
    heading = next(reader)
    names = column_names(heading)
    line = skipped + reader.line_num + 1
    for cells in reader:
        if cells != heading and any(cell and not cell.isspace() for cell in cells):
            try:
                yield line, _row(names, cells, delimiter)
            except (BadText, UnicodeError) as error:
                yield line, error
        line = skipped + reader.line_num + 1


def _find_header(lines: Iterator[str], is_header: IsHeader) -> tuple[int, str, str]:
    """Find the first line that names known columns. Return how many lines lie above it, the line and its delimiter."""
    first_line = ""
    for above, line in enumerate(islice(lines, HEADER_LINES)):
        first_line = first_line.strip() or line
        for delimiter in _DELIMITERS:
            if is_header(next(csv.reader([line[:_HEADER_CHARS]], delimiter=delimiter, skipinitialspace=True), [])):
                check_decoded(line)
                return above, line, delimiter
    raise no_header(first_line, ", with commas, semicolons, tabs or bars between them")


def _row(names: list[str], cells: list[str], delimiter: str) -> dict[str, Any]:
    for cell in cells:
        check_decoded(cell)
    if len(cells) < len(names) or any(cell.strip() for cell in cells[len(names) :]):
        raise BadText(
            f"the header names {len(names)} cells and it has {len(cells)}. Give every cell, and put double quotes "
            f"around one that holds {delimiter!r} or a line break"
        )
    if _is_several_rows(cells, delimiter):
        raise BadText(
            "a double quote opens a cell that runs over several lines, and each of them looks like a whole row. "
            'If the quote is part of the text, write the cell as """Text". If it is one row, save the file as JSONL'
        )
    return dict(zip(names, map(as_cell, cells), strict=False))


def _is_several_rows(cells: list[str], delimiter: str) -> bool:
    """Whether a stray quote has joined lines that each have the cells of a row."""
    # In prose, a space follows a comma or a semicolon.
    between_cells = re.compile("\t" if delimiter == "\t" else rf"{re.escape(delimiter)}(?![ \n]|$)")
    marked = "\0".join(between_cells.sub("\0", cell) if "\n" in cell else "" for cell in cells)
    lines = [line for line in marked.split("\n") if line]
    return len(lines) > 1 and all(line.count("\0") == len(cells) - 1 for line in lines)
