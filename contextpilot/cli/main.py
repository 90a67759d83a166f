"""The `contextpilot` command. Its modules import their work only once it is asked for, so that `--help` is quick."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from contextpilot.cli import ask, batch, data, plan, training, view
from contextpilot.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        _allow_any_characters()
    parser = argparse.ArgumentParser(prog="contextpilot", description="Train agents that manage their own context.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {metadata.version('contextpilot')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (training, plan, batch, ask, data, view):
        module.add_commands(commands)
    # argparse fills a list of positionals only once, and overrides may also follow a flag.
    arguments, rest = parser.parse_known_args(argv)
    if rest and ("overrides" not in arguments or any(item.startswith("-") for item in rest)):
        parser.error(f"unrecognized arguments: {' '.join(item.partition('=')[0] for item in rest)}")
    if rest:
        arguments.overrides += rest

    _show_progress()
    try:
        from contextpilot.settings.loading.environment import load_env_file

        if "before_env" in arguments:  # A FILE.env that is named beats .env.
            arguments.before_env(arguments)
        load_env_file()
        return arguments.run(arguments) or 0
    except UserError as error:
        print(f"contextpilot: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("contextpilot: interrupted", file=sys.stderr)
        return 130


def _show_progress() -> None:
    logger = logging.getLogger("contextpilot")
    logger.handlers = [logging.StreamHandler(sys.stdout)]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _allow_any_characters() -> None:
    """Make non-ASCII file names and output work under any locale."""
    # Python fixes the encoding of file names at its start, so only a restart can change it.
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
