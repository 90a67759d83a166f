"""`contextpilot data check`, `convert`, `build`, `split` and `synth`."""

import argparse
from pathlib import Path
from typing import Any

from contextpilot.cli.options import add_settings_options, number_in, print_settings
from contextpilot.errors import UserError
from contextpilot.files import expand_home


def add_commands(commands: Any) -> None:
    actions = commands.add_parser("data", help="check, convert, build, split or generate tasks").add_subparsers(
        required=True, metavar="ACTION"
    )
    parser = actions.add_parser("check", help="list the problems of a task file or a document; writes nothing")
    parser.add_argument("file", type=Path, metavar="FILE", help="a file, a folder of shards, or a glob in quotes")
    _add_column_option(parser)
    parser.add_argument("--all", action="store_true", help="name every bad row, also past the first 100")
    parser.set_defaults(run=_check)

    parser = actions.add_parser("convert", help="turn tasks in any known format and layout into verl's layout")
    _add_source(parser)
    parser.add_argument("out", type=expand_home, metavar="OUT", help="*.parquet or *.jsonl")
    parser.set_defaults(run=_convert)

    parser = actions.add_parser("build", help="hide each question's evidence in a long document of distractors")
    _add_source(parser)
    parser.add_argument("out", type=expand_home, metavar="OUT", help="*.parquet or *.jsonl")
    count = number_in(int, 1)
    parser.add_argument("--tokens", type=count, required=True, metavar="N", help="as TOKENIZER_PATH counts them")
    parser.add_argument("--tasks", type=count, metavar="N", help="how many to make (default: all)")
    parser.add_argument("--joined", type=count, default=1, metavar="K", help="ask K questions as one")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--distractors",
        type=expand_home,
        action="append",
        default=[],
        metavar="FILE",
        help="tasks or a document, for when IN's own passages run out; may be repeated",
    )
    parser.add_argument("--allow-shorter", action="store_true", help="if the passages do not fill N tokens, use all")
    parser.set_defaults(run=_build)

    parser = actions.add_parser("split", help="write train.parquet and val.parquet, which share no document")
    _add_source(parser)
    parser.add_argument("folder", type=expand_home, metavar="FOLDER")
    parser.add_argument("--val-share", type=number_in(float, 0, 1), default=0.1, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    parser.set_defaults(run=_split)

    parser = actions.add_parser("synth", help="generate train.parquet and val.parquet in the folder OUT")
    parser.add_argument("out", type=Path, metavar="OUT")
    add_settings_options(parser)
    parser.set_defaults(run=_synth)


def _add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=expand_home, metavar="IN", help="a file, a folder of shards, or a quoted glob")
    _add_column_option(parser)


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


def _build(arguments: argparse.Namespace) -> None:
    from contextpilot.rendering.counting import load_counting_renderer
    from contextpilot.rendering.loading import locate_tokenizer
    from contextpilot.settings.loading.environment import TEXT, read_variable
    from contextpilot.tasks.building.build import MOST_TOKENS, BuildOptions, build

    if arguments.tokens > MOST_TOKENS:
        raise UserError(f"--tokens may be {MOST_TOKENS:,} at most.")
    tokenizer = read_variable("TOKENIZER_PATH", TEXT) or read_variable("MODEL_PATH", TEXT)
    if not tokenizer:
        raise UserError("Set TOKENIZER_PATH to the tokenizer that counts --tokens: a folder or a Hugging Face id.")
    names = ("tokens", "tasks", "joined", "seed", "distractors", "allow_shorter")
    options = BuildOptions(**{name: getattr(arguments, name) for name in names}, columns=_columns(arguments))
    codec = load_counting_renderer(locate_tokenizer(tokenizer), []).codec
    print(f"Wrote {build(arguments.source, arguments.out, options, codec.count)} tasks to {arguments.out}")


def _split(arguments: argparse.Namespace) -> None:
    from contextpilot.tasks.building.split import split

    counts = split(arguments.source, arguments.folder, arguments.val_share, arguments.seed, _columns(arguments))
    for path, count in counts.items():
        print(f"Wrote {count} tasks to {path}")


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
