"""`contextpilot ask`."""

import argparse
import contextlib
import json
import logging
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from contextpilot.cli.options import add_settings_options, print_settings
from contextpilot.errors import ServiceError, UserError

if TYPE_CHECKING:
    from contextpilot.api import Step

NO_ANSWER, OUTAGE = 3, 4
_EXIT_CODES = f"Exit codes: 0 an answer, 2 bad input or settings, {NO_ANSWER} no answer, {OUTAGE} a service failed."
_WHY_NO_ANSWER = {
    "no_call": "the model wrote a turn with no valid tool call",
    "turn_limit": "the agent used all its turns (contextpilot.limits.turns)",
    "token_limit": "a limit on tokens was reached (contextpilot.limits.stop_tokens or episode_tokens)",
}
_SHOWN_CHARS = 160
# What a terminal obeys: control characters other than a tab or a line feed, and overrides of the writing direction.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def add_commands(commands: Any) -> None:
    summary = "answer one question on a document, several, or a folder of them"
    usage = "%(prog)s FILE [FILE ...] QUESTION [--json] [key=value ...] [--cfg job [--resolve]]"
    parser = commands.add_parser("ask", help=summary, description=summary, usage=usage, epilog=_EXIT_CODES)
    parser.add_argument("file", metavar="FILE", help="text, Markdown, HTML or PDF, or a folder of such files")
    parser.add_argument("question", metavar="QUESTION")
    parser.add_argument("--json", action="store_true", help="print one JSON object; the steps go to standard error")
    add_settings_options(parser)
    parser.set_defaults(run=_ask)


def _ask(arguments: argparse.Namespace) -> int:
    from contextpilot.api.inputs import compose_ask
    from contextpilot.settings.loading.environment import FLAG, read_variable

    _take_files(arguments)
    if arguments.cfg or arguments.resolve:
        print_settings(compose_ask(arguments.overrides), arguments)
        return 0
    if read_variable("PREFLIGHT_ONLY", FLAG):
        _only_check(arguments)
        return 0
    with _all_to_standard_error() if arguments.json else contextlib.nullcontext():
        outcome = _play(arguments)
    if arguments.json:
        print(json.dumps(outcome))
    elif outcome["answer"] is not None:
        for passage in outcome["passages"]:
            _show(_describe_passage(passage, outcome["answer"]), sys.stdout)
        _show(f"\n{outcome['answer']}", sys.stdout)
    if outcome["error"]:
        _show(f"contextpilot: {outcome['error']}", sys.stderr)
    return {"finished": 0, "service_failure": OUTAGE}.get(outcome["stop_reason"], NO_ANSWER)


def _take_files(arguments: argparse.Namespace) -> None:
    """Sort the positional arguments: the last before the overrides is the question, and those before it are files."""
    arguments.files = [arguments.file]
    while arguments.overrides and os.path.lexists(arguments.question) and not _is_override(arguments.overrides[0]):
        arguments.files.append(arguments.question)
        arguments.question = arguments.overrides.pop(0)
    stray = [item for item in arguments.overrides[:1] if "=" not in item and not item.startswith("~")]
    if stray:
        raise UserError(
            f"{arguments.question!r} is no file, and {stray[0].split(' ')[0]!r} after it is no key=value. "
            "Give the files, then the question in quotes, then any overrides."
        )


def _is_override(argument: str) -> bool:
    return bool(re.match(r"[+~]*[\w.@/-]+=|~[\w.]+$", argument)) and not os.path.lexists(argument)


def _play(arguments: argparse.Namespace) -> dict[str, Any]:
    from contextpilot.api import ask
    from contextpilot.stopping import owning_processes

    steps: list[dict[str, Any]] = []
    so_far: dict[str, Any] = {"steps": steps, "passages": []}

    def on_step(step: "Step") -> None:
        steps.append(asdict(step))
        _show(_describe(step), sys.stdout)

    with owning_processes():
        try:
            result = ask(arguments.question, path=arguments.files, overrides=arguments.overrides, on_step=on_step)
        except ServiceError as error:
            return {"answer": None, "stop_reason": "service_failure", "error": str(error), **so_far}
    why = None if result.answer is not None else f"No answer: {_WHY_NO_ANSWER[result.stop_reason]}."
    if result.likely_cause:
        why = f"{why} Likely cause: {result.likely_cause}"
    so_far["passages"] = [asdict(passage) for passage in result.passages]
    return {"answer": result.answer, "stop_reason": result.stop_reason, "error": why, **so_far}


def _only_check(arguments: argparse.Namespace) -> None:
    import asyncio

    from contextpilot.api.inputs import prepare

    question, _ = prepare(arguments.question, arguments.files, None, arguments.overrides)
    asyncio.run(question.check_servers())
    print("The checks pass. PREFLIGHT_ONLY is set, so nothing is asked.")


def _describe(step: "Step") -> str:
    head = f"{step.number:>3}. [{step.context_tokens:,} tokens]"
    if step.tool is None:
        return f"{head} no tool call\n" + "\n".join(
            f"     {line}" for line in (step.text or step.reasoning).split("\n")
        )
    arguments = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in step.arguments.items())
    lines = [f"{head} {'forced ' * step.forced}{_one_line(f'{step.tool}({arguments})')}"]
    if said := step.text or step.reasoning:
        lines.append(f"     # {_one_line(said)}")
    return "\n".join([*lines, f"     -> {_one_line(json.dumps(step.result, ensure_ascii=False))}"])


def _describe_passage(passage: dict[str, Any], answer: str) -> str:
    """Name a passage's place, and quote it around the answer if it holds that, and else from its start."""
    first, last, text = passage["first_line"], passage["last_line"], " ".join(passage["text"].split())
    place = f"line {first}" if first == last else f"lines {first} to {last}"
    found = re.search(re.escape(answer), text, re.IGNORECASE)
    start = text.rfind(" ", 0, max(0, found.start() - _SHOWN_CHARS // 2)) + 1 if found else 0
    return (
        f"\nRead {' '.join(passage['file'].splitlines())}, {place}:\n  {'...' * bool(start)}{_one_line(text[start:])}"
    )


def _one_line(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}..."


def _show(text: str, stream: Any) -> None:
    """Print a model's or a document's text as mere text, whatever the terminal and its encoding."""
    text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


@contextlib.contextmanager
def _all_to_standard_error() -> Iterator[None]:
    """Send all output to standard error, also what compiled libraries and child processes write."""
    logging.getLogger("contextpilot").handlers = [logging.StreamHandler(sys.stderr)]
    stream = sys.stdout
    stream.flush()
    descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        stream.flush()
        os.dup2(descriptor, 1)
        os.close(descriptor)
