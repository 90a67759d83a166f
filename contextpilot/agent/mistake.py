"""The agent's own mistakes, and helpers that keep their messages short."""

import difflib
from collections.abc import Collection
from itertools import islice

_ECHO_CHARS = 40
_LISTED_NAMES = 24


class Mistake(Exception):
    """A call that the agent got wrong. It reads the message as `{"error": ...}`, so say how to mend the call."""


def clip(text: str) -> str:
    return text if len(text) <= _ECHO_CHARS else text[:_ECHO_CHARS] + "..."


def choices(wrong: str, names: Collection[str]) -> str:
    """Suggests the closest name to a wrong one, and lists the valid names."""
    if not names:
        return "There are none yet."
    folded = {clip(name).casefold(): clip(name) for name in names}
    close = difflib.get_close_matches(clip(wrong).casefold(), folded, n=1)
    guess = f"Did you mean '{folded[close[0]]}'? " if close else ""
    more = ", ..." if len(names) > _LISTED_NAMES else "."
    return f"{guess}Choose from: {', '.join(map(clip, islice(names, _LISTED_NAMES)))}{more}"
