"""Keeps keys out of printed and saved settings."""

import re
from typing import Any

_SECRET_NAME = re.compile(r"(?i)(api_?key|access_key\w*|secret\w*|password|(^|_)pass|(^|_)token)$")
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]+@")


def redact(value: Any) -> Any:
    """Keys belong in the environment, but an override can put one in the settings, as in Ray's `env_vars`."""
    if isinstance(value, dict):
        return {
            key: "***" if isinstance(item, str | int) and _SECRET_NAME.search(str(key)) else redact(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [redact(item) for item in value]
    return _URL_LOGIN.sub("***@", value) if isinstance(value, str) else value
