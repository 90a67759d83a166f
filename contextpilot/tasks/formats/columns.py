"""Parquet columns for rows that came from JSON or CSV, where a field may change its type from row to row."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

Shape = Any
"""None while only nulls were seen; a dict of shapes; a list of one shape; or bool, int, float or str."""

_TYPES = {None: pa.string(), str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
# Past this a float, which a column of whole numbers may yet become, would round.
_LARGEST_WHOLE = 2**53


def shape_of(rows: Iterable[dict[str, Any]], is_one_or_many: Callable[[str], bool]) -> dict[str, Shape]:
    """Find the columns. Where `is_one_or_many(key)`, single values among lists become lists of one."""
    shape: Shape = {}
    for row in rows:
        shape = _widened(shape, row, is_one_or_many)
    return shape


def schema_of(shape: dict[str, Shape]) -> pa.Schema:
    return pa.schema({name: _type(inner) for name, inner in shape.items()})


def fitted(value: Any, shape: Shape) -> Any:
    """Fit a value to its column. One of another type is stored as JSON text, which the reader takes too."""
    if value is None:
        return None
    if isinstance(shape, list):
        return [fitted(item, shape[0]) for item in _as_list(value)]
    if isinstance(shape, dict) and shape:
        return {name: fitted(value.get(name), inner) for name, inner in shape.items()}
    if shape in (str, {}) and not isinstance(value, str):
        return None if value != value else json.dumps(value, ensure_ascii=False, default=str)
    return value


def _widened(shape: Shape, value: Any, is_one_or_many: Callable[[str], bool]) -> Shape:
    if value is None:
        return shape
    if isinstance(value, dict) and isinstance(shape, dict | None):
        shape = shape or {}
        for name, inner in value.items():
            known = shape.get(name)
            if is_one_or_many(name) and isinstance(known, list) != isinstance(inner, list) and inner is not None:
                known, inner = _as_list(known), _as_list(inner)
            shape[name] = _widened(known, inner, is_one_or_many)
        return shape
    if isinstance(value, list) and isinstance(shape, list | None):
        (inner,) = shape or [None]
        for item in value:
            inner = _widened(inner, item, is_one_or_many)
        return [inner]
    kind = next((kind for kind in (bool, int, float) if isinstance(value, kind)), str)
    if kind is int and abs(value) > _LARGEST_WHOLE:
        return str
    if shape in (None, kind):
        return kind
    return float if shape in (int, float) and kind in (int, float) else str


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _type(shape: Shape) -> pa.DataType:
    if isinstance(shape, list):
        return pa.list_(_type(shape[0]))
    if isinstance(shape, dict):
        # Parquet has no struct without fields.
        return pa.struct(schema_of(shape)) if shape else pa.string()
    return _TYPES[shape]
