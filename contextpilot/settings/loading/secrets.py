"""Keeps keys out of printed and saved settings."""

import re
from typing import Any

_SECRET = r"(?:api_?key|access_key\w*|secret\w*|password|(?<![a-z])pass|(?<![a-z])token)"
_SECRET_NAME = re.compile(rf"(?i){_SECRET}$")
_ASSIGNED_SECRET = re.compile(rf"(?is)({_SECRET}\s*[=:]).*")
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


def redact_argument(argument: str) -> str:
    """wandb records the command line."""
    return _ASSIGNED_SECRET.sub(r"\1***", _URL_LOGIN.sub("***@", argument))
