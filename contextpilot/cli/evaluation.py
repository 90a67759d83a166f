"""`contextpilot eval`."""

import argparse
from typing import Any

from contextpilot.cli.options import add_settings_options, print_settings, take_paths
from contextpilot.errors import UserError

_EXIT_CODES = "Exit codes: 0 every trial is scored, 2 bad input or settings, 3 some trials are unscored."


def add_commands(commands: Any) -> None:
    summary = "measure a policy on a benchmark or on your own tasks"
    usage = "%(prog)s [FILE] [--baseline] [key=value ...] [--cfg job [--resolve]]"
    parser = commands.add_parser("eval", help=summary, description=summary, usage=usage, epilog=_EXIT_CODES)
    parser.add_argument("--baseline", action="store_true", help="also ask with no tools, on the truncated document")
    add_settings_options(parser)
    parser.set_defaults(run=_evaluate)


def _evaluate(arguments: argparse.Namespace) -> int:
    from contextpilot.checklist import Checklist, check_settings
    from contextpilot.settings.loading.compose import as_literal, compose
    from contextpilot.settings.loading.environment import EVAL, FLAG, read_variable

    files = take_paths(arguments)
    if len(files) > 1:
        raise UserError(f"Give one FILE, and settings as key=value; there are {', '.join(files)}.")
    config, checks = compose("eval", arguments.overrides, EVAL), Checklist()
    if files:
        config.contextpilot.evaluation.file = as_literal(files[0])
    if arguments.baseline:
        config.contextpilot.evaluation.baseline = True
    settings = check_settings(checks, config, EVAL)
    if arguments.cfg or arguments.resolve:
        checks.stop_on_problems()
        print_settings(config, arguments)
        return 0
    from contextpilot.batch.evaluation.run import run_evaluation

    return run_evaluation(settings, checks, only_check=bool(read_variable("PREFLIGHT_ONLY", FLAG)))
