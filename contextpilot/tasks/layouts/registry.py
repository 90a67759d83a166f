"""Lists the task layouts, and reads a row by the first that fits.

To add one, write a subclass of `Layout` in the module of its kind: `choice`, `open_ended` or `passages`.

    class Trivia(Layout):
        NAME = "Trivia"
        TELLING: ClassVar = [{"clue"}]  # Keys that only its rows have.

        question: Text = first_of("clue")  # A field for each column that it reads.
        answer: Answers
        article: Text

        def fields(self) -> TaskFields:
            return TaskFields(self.question, self.answer, document=self.article)

Then put it in `LAYOUTS` before `Choice` and `Flat`, which take the rows that no other layout claims.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from contextpilot.errors import UserError
from contextpilot.tasks.layouts.base import Layout, TaskFields, plain_key
from contextpilot.tasks.layouts.choice import Choice, InfiniteBench, LongBench, NovelQA
from contextpilot.tasks.layouts.general import Flat, Verl
from contextpilot.tasks.layouts.open_ended import BrowseComp, LongMemEval
from contextpilot.tasks.layouts.passages import HotpotQA, MuSiQue, SquadRow
from contextpilot.tasks.layouts.values import is_unset

LAYOUTS: tuple[type[Layout], ...] = (
    Verl,
    LongBench,
    NovelQA,
    InfiniteBench,
    LongMemEval,
    BrowseComp,
    HotpotQA,
    MuSiQue,
    SquadRow,
    Choice,
    Flat,
)
"""A row is read by the first that it fits. A file that nests its questions is first made into rows, in `nested.py`."""

Columns = Mapping[str, str]
"""The columns that the user names, by the field of the flat layout that each stands for."""

_HEADER_FIELDS = ("question", "answer", "document", "data_source", "extra_info", "id", "category", "rubric")
_HEADER_KEYS = {plain_key(key) for name in _HEADER_FIELDS for key in Flat.aliases()[name]} | {"rewardmodel"}
_SHOWN_KEYS = 16
_HOW_TO_NAME = "To name other columns, use `--column FIELD=NAME` or contextpilot.columns.FIELD=NAME."


def read_row(row: Any) -> TaskFields:
    """Read a row in any layout. A bad one is a UserError, which the caller prefixes with its position."""
    if not isinstance(row, dict):
        raise UserError(f"a row must be an object, not {type(row).__name__}.")
    layout = layout_of(row)
    if layout is None:
        names = ", ".join(layout.NAME for layout in LAYOUTS)
        raise UserError(
            f"it is in no known layout ({names}, SQuAD), and lacks `question`, `answer` and `document`. "
            f"{_found(row)} {_HOW_TO_NAME}"
        )
    try:
        return layout.parse(row).fields()
    except UserError as error:
        where = "" if layout in (Verl, Flat) else f"in the {layout.NAME} layout, "
        found = f" {_found(row)} {_HOW_TO_NAME}" if "is missing" in str(error) else ""
        raise UserError(f"{where}{error}{found}") from error


def layout_of(row: dict[str, Any]) -> type[Layout] | None:
    given = {plain_key(key): value for key, value in row.items() if not is_unset(value)}
    return next((layout for layout in LAYOUTS if layout.fits(given)), None)


def rename_columns(row: Any, columns: Columns) -> Any:
    """Give the named columns the flat layout's keys. Rows in verl's layout need no names, and stay as they are."""
    if not columns or not isinstance(row, dict) or layout_of(row) is Verl:
        return row
    values = {plain_key(key): value for key, value in row.items()}
    named, replaced = {}, set()
    for name, column in columns.items():
        if plain_key(column) not in values:
            raise UserError(f"the column {column!r}, named for `{name}`, is missing. {_found(row)}")
        named["document_content" if name == "document" else name] = values[plain_key(column)]
        replaced |= set(map(plain_key, [column, *Choice.aliases()[name.removesuffix("_path")]]))
    return {key: value for key, value in row.items() if plain_key(key) not in replaced} | named


def is_header(cells: Iterable[str], columns: Columns) -> bool:
    known = _HEADER_KEYS | set(map(plain_key, columns.values()))
    return len(known.intersection(map(plain_key, cells))) >= 2


def _found(row: dict[str, Any]) -> str:
    return f"Its fields are {[key[:40] for key in row][:_SHOWN_KEYS]}."
