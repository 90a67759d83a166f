"""`contextpilot data check`, `data convert` and `data synth`."""

import argparse
from pathlib import Path
from typing import Any

from contextpilot.cli.options import add_settings_options, print_settings
from contextpilot.errors import UserError
from contextpilot.files import expand_home


def add_commands(commands: Any) -> None:
    actions = commands.add_parser("data", help="check, convert or generate tasks").add_subparsers(
        required=True, metavar="ACTION"
    )
    parser = actions.add_parser("check", help="list the problems of a task file or a document; writes nothing")
    parser.add_argument("file", type=Path, metavar="FILE", help="a file, a folder of shards, or a glob in quotes")
    _add_column_option(parser)
    parser.add_argument("--all", action="store_true", help="name every bad row, also past the first 100")
    parser.set_defaults(run=_check)

    parser = actions.add_parser("convert", help="turn tasks in any known format and layout into training parquet")
    parser.add_argument("source", type=Path, metavar="IN", help="a file, a folder of shards, or a glob in quotes")
    _add_column_option(parser)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.set_defaults(run=_convert)

    parser = actions.add_parser("synth", help="generate train.parquet and val.parquet in the folder OUT")
    parser.add_argument("out", type=Path, metavar="OUT")
    add_settings_options(parser)
    parser.set_defaults(run=_synth)


def _add_column_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="FIELD=NAME",
        help="read FIELD from the column NAME, as in --column question=Frage; may be repeated",
    )


def _columns(arguments: argparse.Namespace) -> dict[str, str]:
    from contextpilot.settings import ColumnSettings

    columns = {}
    for option in arguments.column:
        field, _, name = option.partition("=")
        if field not in ColumnSettings.model_fields or not name:
            fields = ", ".join(ColumnSettings.model_fields)
            raise UserError(f"--column {option} must be FIELD=NAME, where FIELD is one of {fields}.")
        columns[field] = name
    return columns


def _check(arguments: argparse.Namespace) -> None:
    from contextpilot.cli.data_check import check_file

    check_file(expand_home(arguments.file), every_row=arguments.all, columns=_columns(arguments))


def _convert(arguments: argparse.Namespace) -> None:
    from contextpilot.tasks.convert import convert

    count = convert(arguments.source, arguments.out, _columns(arguments))
    print(f"Wrote {count} tasks to {arguments.out}")


def _synth(arguments: argparse.Namespace) -> None:
    from contextpilot.settings.loading import environment
    from contextpilot.settings.loading.compose import compose, read_settings
    from contextpilot.tasks.synth.generate import write_synthetic_tasks

    config = compose("data", arguments.overrides, environment.METHOD)
    settings = read_settings(config)
    if arguments.cfg or arguments.resolve:
        print_settings(config, arguments)
        return
    for path, count in write_synthetic_tasks(arguments.out, settings.synth, settings.limits.cleanup_tokens).items():
        print(f"Wrote {count} tasks to {path}")
