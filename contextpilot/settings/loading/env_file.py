"""A `.env` file. A line may hold a key, so an error shows only its number."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from dotenv.main import resolve_variables
from dotenv.parser import parse_stream

from contextpilot.errors import Problems
from contextpilot.files import read_lines

# Only at the start of a path, since a password may well have a `$`.
_SHELL_ONLY = re.compile(r"""=\s*"?\$(\(|[A-Z_][A-Z0-9_]*/)""")
_CURLY_QUOTED = re.compile("[\u201c\u201e\u2018].*[\u201d\u201c\u2019]")


def read_env_file(path: str | Path) -> dict[str, str]:
    """Its variables, each under its name in capitals and also as it is written. Of two lines the later wins."""
    values: list[tuple[str, str]] = []
    spellings: dict[str, tuple[str, str, int]] = {}
    problems = []
    for line, key, value, written in _bindings(path):
        if not key or value is None or "=" in key:
            problems.append(f"Line {line} of {path} is not NAME=value.")
            continue
        if _SHELL_ONLY.match(written, written.index("=")):
            problems.append(
                f"Line {line} of {path} needs a shell, and none reads this file. Write ${{NAME}} for a variable, "
                "or put the value in single quotes to keep it as it is."
            )
        if _CURLY_QUOTED.fullmatch(value):
            problems.append(f"Line {line} of {path} has its value in curly quotes. Use straight ones.")
        # Programs tell http_proxy from HTTP_PROXY.
        name = key if key.lower().endswith("_proxy") else key.upper()
        earlier_key, earlier_value, earlier_line = spellings.get(name, (key, value, line))
        if earlier_key != key and earlier_value != value:
            problems.append(
                f"Lines {earlier_line} and {line} of {path} give different values to names that differ only in case."
            )
        spellings[name] = key, value, line
        values += [(each, value) for each in dict.fromkeys((key, name))]
    if problems:
        raise Problems(problems)
    return {name: value or "" for name, value in resolve_variables(values, override=False).items()}


def _bindings(path: str | Path) -> Iterator[tuple[int, str | None, str | None, str]]:
    text = "\n".join(read_lines(path, "the environment file"))
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or binding.key:
            written = binding.original.string
            blank_lines = written[: len(written) - len(written.lstrip())].count("\n")
            yield binding.original.line + blank_lines, binding.key, binding.value, written
