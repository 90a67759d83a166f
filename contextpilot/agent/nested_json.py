"""Parses JSON that a model wrote inside a string, which the call parser has not checked."""

import json
from typing import Any

_MAX_DEPTH = 16


def unpack(value: Any) -> Any:
    """Parses a string that holds a JSON list or object, if shallow, finite and valid Unicode. Other values pass."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    try:
        parsed = json.loads(value, strict=False)
        json.dumps(parsed, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return value
    return parsed if _fits(parsed, _MAX_DEPTH) else value


def _fits(value: Any, depth: int) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return not isinstance(value, list) or (depth > 0 and all(_fits(item, depth - 1) for item in value))
