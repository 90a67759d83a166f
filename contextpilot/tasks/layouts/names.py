"""A row's keys, whatever their case, padding and word breaks."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from contextpilot.errors import UserError

ANSWERS = ("answer", "ground_truth", "reward_model.ground_truth")
DOCUMENTS = ("document_content", "document", "context")
PATHS = ("document_path", "context_path")
IDS = ("instance_id", "example_id")
EXTRAS = (*IDS, "category", "rubric")
KNOWN = frozenset(
    ("prompt", "question", "reward_model", "extra_info", "data_source", "id", *ANSWERS, *DOCUMENTS, *PATHS, *EXTRAS)
) | {f"extra_info.{name}" for name in EXTRAS}

_BREAKS = re.compile(r"[\s\ufeff\u200b]|(?<=.)[_-]")  # `_id` is not `id`.
_BY_LETTERS = {_BREAKS.sub("", name): name for name in KNOWN}


@lru_cache(maxsize=1024)
def plain_name(key: str) -> str:
    """` Document Path` and `documentPath` are both `document_path`."""
    folded = key.strip().casefold()
    return _BY_LETTERS.get(_BREAKS.sub("", folded), folded)


def by_plain_name(fields: dict[str, Any], only: Collection[str] | None = None) -> dict[str, Any]:
    """Two keys for one name must agree, unless one is unset, as in a table that was joined from two."""
    plain: dict[str, Any] = {}
    keys: dict[str, str] = {}
    for key, value in fields.items():
        name = plain_name(key)
        if only is not None and name not in only:
            continue
        if is_unset(plain.get(name)):
            plain[name], keys[name] = value, key
        elif not is_unset(value) and value != plain[name]:
            raise UserError(
                f"the keys {keys[name][:60]!r} and {key[:60]!r} differ only in case or spacing, "
                "and hold different values. Keep one."
            )
    return plain


def is_unset(value: Any) -> bool:
    """NaN is how a data frame says it, and an empty cell how a CSV does."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and value != value)
