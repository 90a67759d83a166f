"""From a caller's arguments, the environment and `.env` to a question that is ready to play."""

import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig

from contextpilot.agent.agent import Agent
from contextpilot.agent.tool import Tool
from contextpilot.api import joined
from contextpilot.api.joined import JoinedFiles
from contextpilot.errors import UserError
from contextpilot.files import unix_line_ends, without_mark
from contextpilot.settings.loading import environment
from contextpilot.settings.loading.compose import compose, read_settings
from contextpilot.tasks.limits import check_length

if TYPE_CHECKING:
    from contextpilot.batch.question import Question

Paths = str | os.PathLike[str] | list[Any] | tuple[Any, ...]

# Hydra's state and transformers' lazy imports belong to the whole process.
_preparing = threading.Lock()


def compose_ask(overrides: Sequence[str]) -> DictConfig:
    # The caller may be a Hydra application itself, and Hydra allows one at a time.
    callers, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        return compose("ask", overrides, {**environment.METHOD, **environment.SERVICES, **environment.POLICY})
    finally:
        GlobalHydra.instance().hydra = callers


def prepare(
    question: str,
    path: Paths | None,
    text: str | None,
    overrides: Sequence[str] = (),
    tools: Sequence[Tool] = (),
) -> tuple["Question", JoinedFiles]:
    if (path is None) == (text is None):
        raise UserError("Give the document either as path=FILE or as text=STRING.")
    if isinstance(overrides, str) or not isinstance(overrides, Sequence):
        raise UserError('overrides must be a list, such as ["contextpilot.limits.turns=20"].')
    if not isinstance(tools, Sequence) or not all(isinstance(tool, Tool) for tool in tools):
        raise UserError("tools must be a list of functions that `contextpilot.agent.tool(...)` has decorated.")
    question = _checked(question, "The question")
    if path is None:
        document = joined.of_text(_checked(text, "The text"))
    else:
        paths = path if isinstance(path, list | tuple) else [path]
        if not paths or not all(isinstance(each, str | os.PathLike) for each in paths):
            raise UserError("path must name a file or a folder, or be a list of such names.")
        document = joined.of_paths(paths)
    with _preparing:
        environment.load_env_file()
        settings = read_settings(compose_ask(overrides))
        agent = Agent(settings.agent, tools)
        # Only now, so that a mistake in the above is told without the wait for transformers.
        from contextpilot.batch.question import prepare_question

        return prepare_question(question, document.name, document.text, settings, agent), document


def _checked(text: object, named: str) -> str:
    if not isinstance(text, str):
        raise UserError(f"{named} must be a string, not {type(text).__name__}.")
    check_length(len(text), named)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UserError(f"{named} is not valid Unicode (character {error.start}).") from None
    text = without_mark(text)
    if not text.strip():
        raise UserError(f"{named} is empty.")
    return unix_line_ends(text)
