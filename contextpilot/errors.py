"""The failures that are not bugs. Any other exception stops a run with its traceback."""


class UserError(Exception):
    """A mistake in what the user gave us. The command prints the message alone and exits non-zero."""


class ServiceError(Exception):
    """A service that an episode relies on has failed. It is never the agent's fault and never shapes a reward."""

    def __init__(self, service: str, problem: str) -> None:
        super().__init__(service, problem)
        self.service = service
        self.problem = problem

    def __str__(self) -> str:
        return f"The {self.service} failed: {self.problem}"
