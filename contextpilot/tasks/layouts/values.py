"""A row's values, from the forms in which people store them. `what` names a value in an error."""

import json
import re
from decimal import Decimal
from typing import Any

from contextpilot.errors import UserError
from contextpilot.tasks import limits
from contextpilot.tasks.formats.json_values import Decoder, Written
from contextpilot.tasks.formats.text_file import BadText
from contextpilot.tasks.layouts.names import is_unset

_FLOAT_DIGITS = 15
_BLANK = re.compile(r"[\s\ufeff]*")


def as_text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise UserError(f"{what} is missing." if is_unset(value) else f"{what} must be text, not {kind_of(value)}.")
    if _BLANK.fullmatch(value):
        raise UserError(f"{what} is empty.")
    try:
        if not value.isascii():
            value.encode()
    except UnicodeEncodeError as error:
        raise UserError(f"{what} has a lone surrogate at character {error.start}, which is not valid text.") from error
    return value


def as_label(value: Any, what: str) -> str:
    """An id or a name, or "". A data frame turns the id 3 into 3.0 when another row has none."""
    if is_unset(value):
        return ""
    if isinstance(value, float) and value.is_integer() and not isinstance(value, Written):
        if abs(value) >= 2**53:
            raise UserError(f"{what} is the number {value}, which has lost its last digits. Store it as text.")
        value = int(value)
    return as_text(spelt(value), what).strip()


def as_answer(value: Any, what: str) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list) and value:
        raise UserError(f"{what} must be text, not a list of {len(value)}. Keep one, or join them if all are wanted.")
    if isinstance(value, bool):
        raise UserError(f"{what} is a boolean. Store it as the text that the agent should give, such as yes or true.")
    if type(value) is float and not is_unset(value):
        if value.is_integer():
            raise UserError(f"{what} is the number {value}, which may have been {value:.0f}. Store it as text.")
        if len(Decimal(repr(value)).as_tuple().digits) > _FLOAT_DIGITS or "e" in repr(value) or abs(value) > 1e308:
            raise UserError(f"{what} is the number {value}, whose written form is lost. Store it as text.")
    return as_text(spelt(value), what).strip()


def spelt(value: Any) -> Any:
    """A number as text; anything else as it is."""
    if isinstance(value, Written):
        return value.text
    return str(value) if type(value) in (int, float, Decimal) and not is_unset(value) else value


def as_object(value: Any, what: str) -> dict[str, Any]:
    if is_unset(value):
        return {}
    if isinstance(value, str) and value.lstrip().startswith(("{", "null")):
        value = from_json(value, what) or {}
    if isinstance(value, list) and all(isinstance(item, tuple) for item in value):
        value = {str(key): item for key, item in value}  # How a parquet map is read.
    if not isinstance(value, dict):
        raise UserError(f"{what} must be an object, not {kind_of(value)}.")
    return value


def from_json(text: str, what: str) -> Any:
    try:
        value, end = Decoder().value_at(text := text.strip(), 0)
        if end < len(text):
            raise json.JSONDecodeError("Extra data", "", 0)
    except RecursionError:
        value = BadText(limits.too_deep())
    except ValueError as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else error
        raise UserError(f"{what} is stored as text that is not JSON ({cause}). Write it with json.dumps.") from error
    if isinstance(value, BadText):
        raise UserError(f"in {what}, {value}.")
    return value


def kind_of(value: Any) -> str:
    return "float" if isinstance(value, Written) else type(value).__name__
