"""A benchmark's fields, read leniently, and the task row that they become."""

import json
from typing import Any

from contextpilot.errors import UserError
from contextpilot.tasks.writer import task_row


class Fields:
    """Names match whatever their case and padding. A null field counts as absent, as in parquet it must."""

    def __init__(self, values: Any, place: str = "") -> None:
        if not isinstance(values := decoded(values), dict):
            raise UserError(f"`{place}` must be an object, not {type(values).__name__}.")
        self._values = {str(name).strip().casefold(): value for name, value in values.items() if value is not None}
        self._prefix = f"{place}." if place else ""
        self.names = self._values.keys()

    def value(self, name: str) -> Any:
        if name.casefold() not in self._values:
            raise UserError(f"`{self._prefix}{name}` is missing.")
        return self._values[name.casefold()]

    def text(self, name: str, *, may_be_empty: bool = False) -> str:
        text = as_text(self.value(name), self._prefix + name)
        if not may_be_empty and is_blank(text):
            raise UserError(f"`{self._prefix}{name}` is empty.")
        return text

    def optional(self, *names: str) -> str:
        """The first of these that is given, or ""."""
        texts = (self.text(name, may_be_empty=True) for name in names if name in self.names)
        return next((text for text in texts if not is_blank(text)), "")

    def items(self, name: str) -> list[Any]:
        return as_list(self.value(name), self._prefix + name)


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def decoded(value: Any) -> Any:
    """A nested column may be stored as JSON text. Any other text stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def as_text(value: Any, place: str) -> str:
    if type(value) in (int, float):
        return str(value) if value == value else ""  # NaN is a data frame's empty cell.
    if not isinstance(value, str):
        raise UserError(f"`{place}` must be text, not {type(value).__name__}.")
    return value


def as_list(value: Any, place: str) -> list[Any]:
    if not isinstance(value := decoded(value), list):
        raise UserError(f"`{place}` must be a list, not {type(value).__name__}.")
    return value


def benchmark_row(*, category: str = "", rubric: str = "", **task: Any) -> dict[str, Any]:
    row = task_row(**task)
    row["extra_info"] |= {"category": category.strip(), "rubric": rubric}
    return row
