"""Parquet columns for rows that came from JSON or CSV, where a field may change its type from row to row."""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

Shape = Any
"""None while only nulls were seen; a dict of shapes; a list of one shape; or bool, int, float or str."""

_TYPES = {None: pa.string(), str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
# Past this a float, which a column of whole numbers may yet become, would round.
_LARGEST_WHOLE = 2**53


def shape_of(rows: Iterable[dict[str, Any]]) -> dict[str, Shape]:
    shape: Shape = {}
    for row in rows:
        shape = _widened(shape, row)
    return shape


def schema_of(shape: dict[str, Shape]) -> pa.Schema:
    return pa.schema({name: _type(inner) for name, inner in shape.items()})


def fitted(value: Any, shape: Shape) -> Any:
    """What shares no type with its column is stored as JSON text, which the reader takes too."""
    if value is None:
        return None
    if isinstance(shape, list):
        return [fitted(item, shape[0]) for item in value]
    if isinstance(shape, dict) and shape:
        return {name: fitted(value.get(name), inner) for name, inner in shape.items()}
    if shape in (str, {}) and not isinstance(value, str):
        return None if value != value else json.dumps(value, ensure_ascii=False)
    return value


def _widened(shape: Shape, value: Any) -> Shape:
    if value is None:
        return shape
    if isinstance(value, dict) and isinstance(shape, dict | None):
        shape = shape or {}
        for name, inner in value.items():
            shape[name] = _widened(shape.get(name), inner)
        return shape
    if isinstance(value, list) and isinstance(shape, list | None):
        (inner,) = shape or [None]
        for item in value:
            inner = _widened(inner, item)
        return [inner]
    kind = float if isinstance(value, float) else type(value)
    if kind is int and abs(value) > _LARGEST_WHOLE:
        return str
    if shape in (None, kind):
        return kind
    return float if shape in (int, float) and kind in (int, float) else str


def _type(shape: Shape) -> pa.DataType:
    if isinstance(shape, list):
        return pa.list_(_type(shape[0]))
    if isinstance(shape, dict):
        # Parquet has no struct without fields.
        return pa.struct(schema_of(shape)) if shape else pa.string()
    return _TYPES[shape]
