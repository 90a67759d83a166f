"""Keeps API keys and passwords out of everything that is printed, logged or saved."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any, Self

_SECRET = r"(?:api_?key|access_key\w*|secret\w*|password|(?<![a-z])pass|(?<![a-z])token)"
_SECRET_NAME = re.compile(rf"(?i){_SECRET}$")
_ASSIGNED_SECRET = re.compile(rf"(?is)({_SECRET}\s*[=:]).*")
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]+@")
_SHORTEST_KEY = 8  # A placeholder such as EMPTY is also an ordinary word.


class Secrets:
    """Hides known secret values wherever they appear."""

    def __init__(self, values: Iterable[str]) -> None:
        plain = set(values)
        # JSON text escapes a password's quotes and backslashes.
        escaped = {json.dumps(value, ensure_ascii=False)[1:-1] for value in plain}
        # The longest first, since one may be a part of another.
        self._values = sorted(plain | escaped, key=len, reverse=True)

    @classmethod
    def of_environment(cls) -> Self:
        """The values of all variables that are named like a key, a token or a password."""
        values = (value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name))
        return cls(value for value in values if len(value) >= _SHORTEST_KEY)

    def hide_in(self, value: Any) -> Any:
        """Replace the secrets in the strings of a JSON value. Dict keys and tuples are left alone."""
        if not self._values:
            return value
        if isinstance(value, dict):
            return {key: self.hide_in(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hide_in(item) for item in value]
        if isinstance(value, str):
            for secret in self._values:
                value = value.replace(secret, "***")
        return value

    def are_in(self, value: Any) -> bool:
        return bool(self._values) and self.hide_in(value) != value


def redact(value: Any) -> Any:
    """Hide the logins of URLs, and the values under names such as `HF_TOKEN`, which an override can add to a config."""
    if isinstance(value, dict):
        return {
            key: "***" if isinstance(item, str | int) and _SECRET_NAME.search(str(key)) else redact(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [redact(item) for item in value]
    return _URL_LOGIN.sub("***@", value) if isinstance(value, str) else value


def redact_argument(argument: str) -> str:
    """Hide a secret in a command-line argument, which wandb would record."""
    return _ASSIGNED_SECRET.sub(r"\1***", redact(argument))
