"""Rows of public benchmarks, each recognised by its fields and turned into a task row."""

from typing import Any

from contextpilot.errors import UserError
from contextpilot.tasks.layouts import choice, open_ended
from contextpilot.tasks.layouts.fields import Fields

# A few telling fields each, so that a row which lacks another one is told which.
_LAYOUTS = (
    ("LongBench-v2", {"choice_a"}, choice.longbench),
    ("LongBench-v2", {"choice_b"}, choice.longbench),
    ("NovelQA", {"question", "options"}, choice.novelqa),
    ("InfiniteBench", {"input", "options"}, choice.infinitebench),
    ("LongMemEval", {"haystack_sessions"}, open_ended.longmemeval),
    ("LongMemEval", {"haystack_dates"}, open_ended.longmemeval),
    ("BrowseComp-Plus", {"evidence_docs"}, open_ended.browsecomp),
    ("BrowseComp-Plus", {"negative_docs"}, open_ended.browsecomp),
)
NAMES = tuple(dict.fromkeys(name for name, _, _ in _LAYOUTS))


def to_task_row(row: dict[str, Any]) -> dict[str, Any] | None:
    """None if the row is no benchmark's. A bad one is a UserError, which the caller prefixes with its place."""
    fields = Fields(row)
    if "reward_model" in fields.names:  # Already a task row, whatever columns it kept.
        return None
    for name, telling, convert in _LAYOUTS:
        if telling <= fields.names:
            try:
                return convert(fields)
            except UserError as error:
                raise UserError(f"in the {name} layout, {error}") from error
    return None
