"""Reads a `.env` file, which other programs may share. A line may hold a key, so a message shows only its number."""

import io
import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

from dotenv import dotenv_values

from contextpilot.errors import Problems
from contextpilot.files import read_lines

logger = logging.getLogger("dotenv")  # Our own logger prints to stdout, where a command may be about to print JSON.

# Any line but a comment: its first word, and a value that is the rest of the line or spans lines in quotes.
_STATEMENT = re.compile(
    r"""^[ \t]*(?=[^\s\#])(?:export[ \t]+)?[^\w\n]*(?P<name>[\w.-]*)'?
    (?:[ \t]*=[ \t]*(?P<value>(?:"(?:\\.|[^"\\])*"|'[^']*')[ \t]*(?:\#.*)?$|.*))?""",
    re.MULTILINE | re.VERBOSE,
)
# Only at the start of a path, since a password may well have a `$`.
_NEEDS_SHELL = re.compile(r'"?\$(\(|[A-Z_][A-Z0-9_]*/)')
_CURLY_QUOTED = re.compile("[\u201c\u201e\u2018].*[\u201d\u201c\u2019]")


def add_env_file(path: str | Path, is_ours: Callable[[str], bool]) -> list[str]:
    """Add a file's variables to the environment, as written and in capitals. What is already set wins.

    A bad line is refused if its name is ours or one of ours refers to it, and is left out otherwise.
    Returns the names that nothing of ours reads.
    """
    text = "\n".join(read_lines(path, "the environment file"))
    statements = {text.count("\n", 0, match.start()) + 1: match for match in _STATEMENT.finditer(text)}
    ours = set()
    for statement in reversed(statements.values()):
        name = statement["name"].upper()
        if is_ours(name) or name in ours:
            ours.update([name, *re.findall(r"\$\{(\w+)", statement[0].upper())])

    problems = []
    latest: dict[str, int] = {}
    for line, statement in list(statements.items()):
        name = statement["name"].upper()
        earlier_line, latest[name] = latest.get(name, line), line
        earlier = statements.get(earlier_line, statement)
        fault = _fault(statement)
        if name not in ours:
            if fault:
                del statements[line]
                logger.warning("Left out: line %d of %s %s.", line, path, fault)
        elif fault:
            problems.append(f"Line {line} of {path} {fault}.")
        elif earlier["name"] != statement["name"] and _value(earlier) != _value(statement):
            problems.append(
                f"Lines {earlier_line} and {line} of {path} give different values to names that differ only in case."
            )
    if problems:
        raise Problems(problems)

    already_set = set(os.environ)
    for statement in statements.values():
        name, value = statement["name"], _value(statement) or ""
        # Programs tell http_proxy from HTTP_PROXY.
        spellings = {name} if name.lower().endswith("_proxy") else {name, name.upper()}
        os.environ.update(dict.fromkeys(spellings - already_set, value))
    return [name for name in latest if name not in ours]


def _value(statement: re.Match[str]) -> str | None:
    """Unquote a value, and fill in its `${NAME}` from the environment. None if it cannot be read."""
    return dotenv_values(stream=io.StringIO(statement[0])).get(statement["name"])


def _fault(statement: re.Match[str]) -> str | None:
    if _value(statement) is None:
        return "is not NAME=value"
    if _NEEDS_SHELL.match(statement["value"]):
        return "needs a shell, and none reads this file. Write ${NAME} for a variable, or keep a $ in single quotes"
    if _CURLY_QUOTED.match(statement["value"]):
        return "has its value in curly quotes. Use straight ones"
    return None
