"""`contextpilot data convert` and `contextpilot data synth`."""

import argparse
from pathlib import Path
from typing import Any

from contextpilot.cli.options import add_settings_options, print_settings
from contextpilot.config import environment
from contextpilot.config.compose import compose, read_settings
from contextpilot.tasks.convert import convert
from contextpilot.tasks.synth import write_synthetic_tasks


def add_commands(commands: Any) -> None:
    actions = commands.add_parser("data", help="convert or generate tasks").add_subparsers(
        required=True, metavar="ACTION"
    )
    parser = actions.add_parser("convert", help="turn a SQuAD file or task rows into training parquet")
    parser.add_argument("source", type=Path, metavar="IN")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.set_defaults(run=_convert)

    parser = actions.add_parser("synth", help="generate train.parquet and val.parquet in the folder OUT")
    parser.add_argument("out", type=Path, metavar="OUT")
    add_settings_options(parser)
    parser.set_defaults(run=_synth)


def _convert(arguments: argparse.Namespace) -> None:
    print(f"Wrote {convert(arguments.source, arguments.out)} tasks to {arguments.out}")


def _synth(arguments: argparse.Namespace) -> None:
    config = compose("data", arguments.overrides, environment.METHOD)
    settings = read_settings(config)
    if arguments.cfg or arguments.resolve:
        print_settings(config, arguments)
        return
    for path, count in write_synthetic_tasks(arguments.out, settings.synth, settings.limits.cleanup_tokens).items():
        print(f"Wrote {count} tasks to {path}")
