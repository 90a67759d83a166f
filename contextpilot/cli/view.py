"""`contextpilot view`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from contextpilot.errors import UserError
from contextpilot.files import expand_home

DEFAULT_MEGABYTES = 16


def add_commands(commands: Any) -> None:
    summary = "write one offline HTML report of runs, results folders or a tree"
    parser = commands.add_parser("view", help=summary, description=summary)
    parser.add_argument(
        "paths",
        type=Path,
        nargs="+",
        metavar="PATH",
        help="runs or their monitor folders, and results folders; or one tree or trial",
    )
    parser.add_argument("--out", type=Path, default="report.html", metavar="FILE.html", help="default: %(default)s")
    parser.add_argument(
        "--megabytes",
        type=float,
        default=DEFAULT_MEGABYTES,
        help="a page that reaches this size holds a sample of the trees (default: %(default)s)",
    )
    older = parser.add_argument_group("for trees whose folder does not record them")
    older.add_argument("--tokenizer", help="the model's tokenizer: a folder, a tokenizer.json or a Hugging Face id")
    older.add_argument("--thresholds", type=int, nargs=2, metavar=("CLEANUP", "STOP"), help="the limits, in tokens")
    parser.set_defaults(run=_view)


def _view(arguments: argparse.Namespace) -> None:
    from contextpilot.report.build import write_report

    thresholds = tuple(arguments.thresholds) if arguments.thresholds else None
    if not arguments.megabytes > 0:
        raise UserError("--megabytes must be above 0.")
    if thresholds and not 0 < thresholds[0] <= thresholds[1]:
        raise UserError("--thresholds takes the cleanup's threshold, above 0, then the stop's, which is no lower.")
    paths, out = list(map(expand_home, arguments.paths)), expand_home(arguments.out).absolute()
    page = write_report(paths, out, arguments.megabytes, arguments.tokenizer, thresholds)
    for damaged in page.damaged:
        print(_printable(f"Skipped: {damaged}"), file=sys.stderr)
    for note in page.notes:
        print(_printable(note))
    if page.lacks_tokenizer:
        print("Some trees show messages in place of exact prompts: name their model's tokenizer with --tokenizer.")
    print(_printable(f"The report is {out}"))


def _printable(text: str) -> str:
    """Escape control characters: a file's name may hold what a terminal would obey."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
