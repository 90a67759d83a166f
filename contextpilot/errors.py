"""The failures that are not bugs. Any other exception stops a run with its traceback."""


class UserError(Exception):
    """A mistake in what the user gave us. The command prints the message alone and exits non-zero."""


class ServiceError(Exception):
    """A service that an episode relies on has failed. It is never the agent's fault and never shapes a reward."""
