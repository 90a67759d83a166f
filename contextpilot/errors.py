"""The failures that are not bugs. Any other exception stops a run with its traceback."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class UserError(Exception):
    """A mistake in the user's input or settings. The command prints the message alone and exits non-zero."""


class Problems(UserError):
    """Mistakes that were found together. `skipped` names the checks that they kept from running."""

    def __init__(self, problems: Sequence[str], skipped: Sequence[str] = ()) -> None:
        super().__init__(problems, skipped)
        self.problems = list(dict.fromkeys(problems))
        self.skipped = list(dict.fromkeys(skipped))

    def __str__(self) -> str:
        lines = [" ".join(problem.splitlines()) for problem in self.problems]
        note = [f"Not checked yet: {'; '.join(self.skipped)}."] if self.skipped else []
        if len(lines) == 1:
            return " ".join([*lines, *note])
        numbered = [f"{number:>3}. {line}" for number, line in enumerate(lines, start=1)]
        return "\n".join([f"{len(lines)} problems:", *numbered, *note])


def problems_in(error: UserError) -> list[str]:
    return error.problems if isinstance(error, Problems) else [str(error)]


def first_line(error: Exception) -> str:
    """Shorten a library's error for a message of ours."""
    return str(error).strip().partition("\n")[0].strip()


def first_problem(error: "ValidationError") -> str:
    """Describe pydantic's first finding as `key: what is wrong`."""
    first = error.errors()[0]
    message = "expected keys with values" if first["type"] == "model_type" else first["msg"]
    key = ".".join(map(str, first["loc"]))
    message = message.removeprefix("Value error, ")
    return f"{key}: {message}" if key else message


class ServiceError(Exception):
    """A service that an episode relies on has failed. It is never the agent's fault and never shapes a reward."""

    def __init__(self, service: str, problem: str) -> None:
        super().__init__(service, problem)
        self.service = service
        self.problem = problem

    def __str__(self) -> str:
        return f"The {self.service} failed: {self.problem}"


class RefusedError(ServiceError):
    """A working server has refused this one request for its length or content. `problem` quotes the server.

    It is no outage: other requests may succeed, and this one would be refused again.
    """
