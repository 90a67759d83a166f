"""The HTML file: the packed parts, and a content security policy that allows only our script and style."""

import base64
import hashlib
import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template

_ASSETS = files(__package__) / "assets"
_SCRIPTS = (
    *("dom", "format", "address", "controls", "parts", "charts"),
    *("run", "scores", "results", "model", "prompt", "turn", "diagram", "tree", "main"),
)
# Every version's page has these in its head, in this order.
_OPENING = re.compile(rb"<!doctype html>.*require-trusted-types-for.*<title>ContextPilot</title>", re.DOTALL)


def render(parts: Mapping[str, str]) -> str:
    """The page's text. `parts` has base64 under names that we chose, so nothing here needs escaping."""
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS)])
    style = _asset("report.css")
    return Template(_asset("page.html")).substitute(
        script=script,
        script_hash=_hash(script),
        style=style,
        style_hash=_hash(style),
        parts="\n".join(f'<script type="text/plain" id="{name}">{text}</script>' for name, text in parts.items()),
    )


def is_report(path: Path) -> bool:
    """Whether `view` wrote this file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_OPENING.match(file.read(1024)))


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
