"""The `contextpilot` command."""

import argparse
import logging
import sys
from collections.abc import Sequence

from contextpilot.cli import data, training
from contextpilot.config.environment import load_env_file
from contextpilot.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="contextpilot", description="Train agents that manage their own context.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    training.add_commands(commands)
    data.add_commands(commands)
    # argparse fills a list of positionals only once, and overrides may also follow a flag.
    arguments, rest = parser.parse_known_args(argv)
    if rest and ("overrides" not in arguments or any(item.startswith("-") for item in rest)):
        parser.error(f"unrecognized arguments: {' '.join(item.partition('=')[0] for item in rest)}")
    if rest:
        arguments.overrides += rest

    _show_progress()
    try:
        load_env_file()
        arguments.run(arguments)
    except UserError as error:
        print(f"contextpilot: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("contextpilot: interrupted", file=sys.stderr)
        return 130
    return 0


def _show_progress() -> None:
    logger = logging.getLogger("contextpilot")
    logger.handlers = [logging.StreamHandler(sys.stdout)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
