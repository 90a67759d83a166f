"""Messages for settings that are invalid or do not exist."""

import difflib
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from contextpilot.settings import Settings
from contextpilot.settings.loading.environment import METHOD, SERVICES, Variables

GROUPS = ("agent", "device", "method", "recipe", "speed")
_COMMON: Variables = {**METHOD, **SERVICES}


def invalid_settings(values: Any, variables: Variables = _COMMON) -> dict[str, str]:
    """Validate the values of the `contextpilot` node, and return a message for each bad key."""
    try:
        Settings.model_validate(values)
    except ValidationError as error:
        faults = error.errors()
    else:
        return {}
    problems: dict[str, str] = {}
    for fault in faults:
        key = ".".join(("contextpilot", *map(str, fault["loc"][:3])))
        # pydantic reports a value once for each type of a union, and calls a list of bad items too short.
        if not any(f"{known}.".startswith(f"{key}.") for known in problems):
            problems[key] = _describe(key, fault, variables)
    return problems


def known_keys(tree: Any) -> list[str]:
    return [*dotted_keys(tree), *GROUPS]


def unknown_key(key: str, known: list[str]) -> str:
    close = difflib.get_close_matches(key, known, n=1, cutoff=0.75) or [
        name for name in known if name.endswith("." + key.rpartition(".")[2])
    ]
    return f"There is no setting {key}." + (f" Did you mean {close[0]}?" if close else "")


def _describe(key: str, fault: Any, variables: Variables) -> str:
    if fault["type"] == "extra_forbidden":
        return unknown_key(key, known_keys({"contextpilot": Settings().model_dump()}))
    message = fault["msg"].removeprefix("Value error, ")
    names = [
        name
        for name, (known, _) in variables.items()
        if known == key or (known.startswith(key) and known.rpartition(".")[2] in message)
    ]
    # An address is refused for holding a login or a query, so its value may be a key.
    hidden = isinstance(fault["input"], dict) or key.endswith(("host", "base_url"))
    given = "" if hidden else f", not {fault['input']!r}"
    where = f"{key} ({', '.join(names)})" if names else key
    return f"{where}: {message}{given}."


def dotted_keys(tree: Any, prefix: str = "") -> Iterator[str]:
    for key, value in tree.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from dotted_keys(value, f"{prefix}{key}.")
