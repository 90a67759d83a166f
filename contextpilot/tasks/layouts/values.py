"""Field types for layouts. Each takes a value in the forms that people store it in, or raises ValueError."""

import ast
import json
import re
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, PlainValidator

from contextpilot.files import without_mark
from contextpilot.tasks import limits
from contextpilot.tasks.formats.json_rows import WrittenFloat, parse_json
from contextpilot.tasks.formats.tables import Cell
from contextpilot.tasks.formats.text_file import BadText

_FLOAT_DIGITS = 15
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_TEXT_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED})[\s,]*+)++\]|[({{](?:(?:{_QUOTED}),\s*)+(?:{_QUOTED})?[)}}]")
_ONE_NUMBER = re.compile(r"\[\s*(-?\d[\d.]*)?\s*\]")
_ITEM = rf"\s*(?:{_QUOTED}|None|null|nan|-?\d[\d.]*)\s*"
_MIXED_LIST = re.compile(rf"\[{_ITEM}(?:,{_ITEM})*\]")
_OTHER_LIST = re.compile(r"\[\s*-?\d[-\d.\s,]+\]|(\[np\.\w+\(|array\(\[|\[+\{?'|\{').*[\])}]", re.DOTALL)
_Value = TypeVar("_Value")


def is_unset(value: Any) -> bool:
    """Whether this is null, a data frame's NaN or an empty cell."""
    if isinstance(value, str):
        return not without_mark(value) or without_mark(value).isspace()
    return value is None or (isinstance(value, float) and value != value)


def as_text(value: Any) -> str:
    if is_unset(value):
        raise ValueError("is empty." if isinstance(value, str) else "is missing.")
    if not isinstance(value, str):
        kind = "float" if isinstance(value, WrittenFloat) else type(value).__name__
        raise ValueError(f"must be text, not {kind}. Store it as text.")
    if not value.isascii():
        _check_unicode(value)
    return value


@lru_cache(maxsize=4)  # Many rows may share one long document.
def _check_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"has a lone surrogate at character {error.start}, which is not valid text.") from error


def as_label(value: Any) -> str:
    """Read an id or a name, or "". A data frame turns the id 3 into 3.0 when another row has none."""
    if type(value) is float and value.is_integer():
        if abs(value) >= 2**53:
            raise ValueError(f"is the number {value}, which has lost its last digits. Store it as text.")
        value = int(value)
    return "" if is_unset(value) else as_text(spell(value)).strip()


def as_answers(value: Any) -> tuple[str, ...]:
    """Read one answer, or a list of acceptable ones."""
    if isinstance(value, Cell):
        value = _written_out(value)
    given = [item for item in value if not is_unset(item)] if isinstance(value, list) else [value]
    answers = [_as_answer(item) for item in given or [""]]
    # A data frame writes 1871 as 1871.0 when another row has none. Someone may also have meant that form.
    whole = [answer.removesuffix(".0") for answer in answers if re.fullmatch(r"-?\d+\.0", answer)]
    return tuple(dict.fromkeys(answers + whole))


def is_list_in_cell(value: Any) -> bool:
    return isinstance(value, Cell) and bool(_TEXT_LIST.fullmatch(value.strip()) or _ONE_NUMBER.fullmatch(value.strip()))


def _written_out(cell: str) -> str | list[str]:
    """Return the list that a table's cell spells out, or else its text."""
    text = cell.strip()
    if _TEXT_LIST.fullmatch(text):
        return _items_of(text)
    if _ONE_NUMBER.fullmatch(text):
        return text.strip("[] ")
    if _MIXED_LIST.fullmatch(text) or _OTHER_LIST.fullmatch(text):
        raise ValueError(
            f"is {text[:60]!r}, which may be one answer or several. Write a list of quoted texts, such as "
            """["1", "2"] for two answers or ["[1, 2]"] for one."""
        )
    return text


def _items_of(text: str) -> list[str]:
    """Read a list of texts as JSON, Python or NumPy writes it. NumPy puts no commas between them."""
    try:
        return list(json.loads(text))
    except ValueError:
        quoted = re.findall(_QUOTED, text)
    try:
        return [ast.literal_eval(item) for item in quoted]
    except SyntaxError as error:
        raise ValueError(f"is a list with a bad item: {error.msg}.") from error


def _as_answer(value: Any) -> str:
    if isinstance(value, bool):
        raise ValueError("is a boolean. Store it as the text that the agent should give, such as yes or true.")
    if type(value) is float and not is_unset(value):
        if value.is_integer():
            raise ValueError(f"is the number {value}, which may have been {value:.0f}. Store it as text.")
        if len(Decimal(repr(value)).as_tuple().digits) > _FLOAT_DIGITS or "e" in repr(value) or abs(value) > 1e308:
            raise ValueError(f"is the number {value}, whose written form is lost. Store it as text.")
    return as_text(spell(value)).strip()


def spell(value: Any) -> Any:
    """Return a number as text, and anything else as it is."""
    if isinstance(value, WrittenFloat):
        return value.text
    return str(value) if type(value) in (int, float, Decimal) and not is_unset(value) else value


def as_shown(value: Any) -> str:
    """Read a text or a number that goes into a question or a document as it is. It may be blank."""
    if is_unset(value):
        return value if isinstance(value, str) else ""
    return as_text(spell(value))


def unpack(value: Any) -> Any:
    """Return the list or object that a value stands for, as JSON text or as a parquet map."""
    if isinstance(value, list) and value and all(isinstance(item, tuple) for item in value):
        return {str(key): item for key, item in value}
    if not (isinstance(value, str) and re.match(r"\s*([\[{]|null\s*$)", value)):
        return value
    if isinstance(value, Cell) and _TEXT_LIST.fullmatch(value.strip()):
        return _items_of(value.strip())
    try:
        return parse_json(value.strip())
    except (BadText, RecursionError) as error:
        cause = error if isinstance(error, BadText) else limits.too_deep()
        raise ValueError(f"cannot be used: {cause}.") from error
    except ValueError as error:
        raise ValueError(f"is stored as text that is not JSON ({error}). Write it with json.dumps.") from error


Text = Annotated[str, PlainValidator(lambda value: as_text(spell(value)))]


def as_passages(value: Any) -> tuple[str, ...]:
    """Read one passage or a list of them. Any other value is some other program's field of the same name."""
    with suppress(ValueError):  # A passage may begin with a bracket.
        value = unpack(value)
    items = value if isinstance(value, list) else [value]
    return tuple(item.strip() for item in items if isinstance(item, str) and not is_unset(item) and _is_unicode(item))


def _is_unicode(text: str) -> bool:
    return not re.search("[\ud800-\udfff]", text)


Shown = Annotated[str, PlainValidator(as_shown)]
Label = Annotated[str, PlainValidator(as_label)]
Hint = Annotated[str, PlainValidator(lambda value: as_label(value) if isinstance(spell(value), str) else "")]
"""A label, unless it is a list or an object: that is some other program's field of the same name."""
Answers = Annotated[tuple[str, ...], PlainValidator(as_answers)]
Passages = Annotated[tuple[str, ...], PlainValidator(as_passages)]
Items = Annotated[list[_Value], BeforeValidator(unpack)]
