"""Keeps keys off a page that is made to be passed around."""

import json
import os
from typing import Any

from contextpilot.settings.loading.secrets import redact

# A placeholder such as EMPTY is also an ordinary word.
_SHORTEST_KEY = 8


class Secrets:
    """The values of the environment's keys, tokens and passwords."""

    def __init__(self) -> None:
        values = (value.strip() for name, value in os.environ.items() if redact({name: ""})[name])
        keys = {value for value in values if len(value) >= _SHORTEST_KEY}
        # Calls and results are JSON text, which escapes a password's quotes and backslashes.
        keys |= {json.dumps(key, ensure_ascii=False)[1:-1] for key in keys}
        # The longest first, since one may be a part of another.
        self._values = sorted(keys, key=len, reverse=True)

    def hide_in(self, value: Any) -> Any:
        """In the strings of a JSON value. Field names, which are ours, and tuples of token ids are passed over."""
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
