"""Write rows as JSONL or as a JSON array, one in memory at a time."""

import base64
import json
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from contextpilot.errors import UserError
from contextpilot.files import replacing
from contextpilot.outputs import make_room


def write_json_rows(
    rows: Iterable[dict[str, Any]], path: Path, is_earlier_output: Callable[[Path], bool] = lambda _: True
) -> int:
    """Write all the rows or leave `path` as it was. A file there that is no earlier output is set aside."""
    array, count = path.suffix.lower() == ".json", 0
    try:
        # For a lone surrogate, Python's escape is also JSON's.
        with replacing(path) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.write("[\n" if array else "")
            for count, row in enumerate(rows, start=1):
                file.write(",\n" if array and count > 1 else "")
                file.write(json.dumps(_plain(row), ensure_ascii=False))
                file.write("" if array else "\n")
            file.write("\n]\n" if array else "")
            file.close()
            make_room(path, is_earlier_output)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error
    return count


def _plain(value: Any) -> Any:
    """Parquet has types that JSON lacks."""
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items()}
    if isinstance(value, list):
        if value and isinstance(value[0], tuple):  # A map.
            return {str(name): _plain(inner) for name, inner in value}
        return [_plain(inner) for inner in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if isinstance(value, str | int | None) else str(value)
