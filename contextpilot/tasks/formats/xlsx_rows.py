"""The rows of an Excel workbook, as objects keyed by its header. Bad input raises ValueError."""

import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from contextpilot.tasks.formats.tables import HEADER_LINES, IsHeader, as_cell, column_names, no_header
from contextpilot.tasks.formats.text_file import BadText, Located

_CELL_CHARS = 32_767
_ESCAPED_RETURN = re.compile("_x000D_\n?")
_RESPELT = re.compile(r"%|^00")


class FormattedNumber(float):
    """A number that Excel shows as another, such as 0.5 as 50% or 7 as 007. No layout takes it as text."""


def xlsx_rows(path: Path, is_header: IsHeader) -> Iterator[Located]:
    import openpyxl  # Most runs never need it.

    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles.
            workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with closing(workbook):
            sheet, header_line, heading = _find_header(workbook.worksheets, is_header)
            names = column_names(heading)
            for line, cells in enumerate(sheet.iter_rows(min_row=header_line + 1), start=header_line + 1):
                texts = _texts(cells)
                if any(map(str.strip, texts)) and texts != heading:
                    yield line, _row(names, cells)
    except (BadZipFile, KeyError, SyntaxError, zlib.error) as error:
        raise BadText("it is damaged, has a password or is no .xlsx workbook") from error


def _find_header(sheets: list[Any], is_header: IsHeader) -> tuple[Any, int, list[str]]:
    """Return the one sheet that holds tasks, the line of its header, and the header."""
    found, first_line = [], ""
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs write a wrong size, and rows past it would be dropped.
        for line, cells in enumerate(islice(sheet.iter_rows(), HEADER_LINES), start=1):
            first_line = first_line or ", ".join(filter(None, _texts(cells)))
            if is_header(_texts(cells)):
                found.append((sheet, line, _texts(cells)))
                break
    if not found:
        raise no_header(first_line)
    if len(found) > 1:
        titles = ", ".join(repr(sheet.title) for sheet, _, _ in found)
        raise BadText(f"several sheets hold tasks: {titles}. Save each as a file of its own")
    return found[0]


def _texts(cells: tuple[Any, ...]) -> list[str]:
    return ["" if cell.value is None else str(cell.value) for cell in cells]


def _row(names: list[str], cells: tuple[Any, ...]) -> dict[str, Any] | BadText:
    row: dict[str, Any] = dict.fromkeys(names)
    for name, cell in zip(names, cells, strict=False):
        value = cell.value
        if cell.data_type == "e":
            return BadText(f"`{name}` holds Excel's error {value}")
        if isinstance(value, str) and len(value) == _CELL_CHARS:
            return BadText(f"`{name}` was cut at Excel's limit of {_CELL_CHARS:,} characters. Use `document_path`")
        if isinstance(value, str):
            value = as_cell(_ESCAPED_RETURN.sub("\n", value))
        elif type(value) in (int, float) and _RESPELT.search(cell.number_format):
            value = FormattedNumber(value)
        elif isinstance(value, float) and value.is_integer():
            value = int(value)
        row[name] = value
    return row
