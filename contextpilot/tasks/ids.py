"""A list of task ids."""

import json
import re
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.files import read_lines

# Within a word, `#` belongs to the id.
_COMMENT = re.compile(r"(^|\s)#.*")
_ARRAY_START = re.compile(r'\[\s*("|\]$|\d+\s*(,|\]$))')
_QUOTED = re.compile(r'^"([^"]+)"$')


def read_ids(path: str | Path) -> list[str]:
    """Read one id a line, with `#` comments, or a JSON array. Each is returned once, in the file's order."""
    written = read_lines(path, "the id list")
    lines = [_COMMENT.sub("", line).strip() for line in written]
    if _ARRAY_START.match("".join(lines)):
        ids = _array("\n".join(written), path)
    else:
        # A spreadsheet quotes an id that has a comma.
        ids = [_QUOTED.sub(r"\1", line).strip() for line in lines]
    return list(dict.fromkeys(filter(None, ids)))


def _array(text: str, path: str | Path) -> list[str]:
    try:
        items = json.loads(text, parse_int=str)
    except (ValueError, RecursionError) as error:
        raise UserError(f"The id list {path} starts as a JSON array, but is none: {error}.") from error
    for number, item in enumerate(items, start=1):
        if not isinstance(item, str) or not item.strip():
            raise UserError(f"The id list {path}, item {number}: an id must be text or a whole number, and not empty.")
    return [item.strip() for item in items]
