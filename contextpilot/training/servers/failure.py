"""A rollout server's failure. verl cannot replace a server, so one ends the run."""

from contextpilot.errors import UserError


class ServerFailure(UserError):
    def __str__(self) -> str:
        return f"{self.args[0]} The same command resumes from the latest checkpoint."


def cause_of(error: BaseException) -> str:
    """Return the first line of an error, or of the one inside it if Ray has brought it from another process."""
    error = getattr(error, "cause", None) or error
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}"
