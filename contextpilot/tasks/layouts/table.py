"""The table of layouts. To add one, subclass `Layout` and list it here."""

from collections.abc import Iterable
from typing import Any

from contextpilot.errors import UserError
from contextpilot.tasks.layouts.base import Layout, TaskFields, plain_key
from contextpilot.tasks.layouts.choice import InfiniteBench, LongBench, NovelQA
from contextpilot.tasks.layouts.general import Flat, Verl
from contextpilot.tasks.layouts.open_ended import BrowseComp, LongMemEval
from contextpilot.tasks.layouts.values import is_unset

LAYOUTS: tuple[type[Layout], ...] = (Verl, LongBench, NovelQA, InfiniteBench, LongMemEval, BrowseComp, Flat)
"""A row is read by the first that it fits."""

_COLUMNS = {plain_key(key) for layout in (Verl, Flat) for keys in layout.aliases().values() for key in keys}


def read_row(row: Any) -> TaskFields:
    """Read a row in any layout. A bad one is a UserError, which the caller prefixes with its position."""
    if not isinstance(row, dict):
        raise UserError(f"a row must be an object, not {type(row).__name__}.")
    given = {plain_key(key) for key, value in row.items() if not is_unset(value)}
    for layout in LAYOUTS:
        if any(given.issuperset(map(plain_key, keys)) for keys in layout.TELLING):
            try:
                return layout.parse(row).fields()
            except UserError as error:
                where = "" if issubclass(layout, Verl) else f"in the {layout.NAME} layout, "
                raise UserError(f"{where}{error}") from error
    raise UserError(
        f"it is in no known layout. Those are {', '.join(layout.NAME for layout in LAYOUTS)} and SQuAD. "
        f"Its keys are {[key[:40] for key in row][:12]}."
    )


def is_header(cells: Iterable[str]) -> bool:
    return len(_COLUMNS.intersection(map(plain_key, cells))) >= 2
