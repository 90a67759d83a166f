"""Stops a run that loses too many episodes to a service."""

from collections import Counter, deque
from collections.abc import Iterable

from contextpilot.errors import UserError
from contextpilot.rollout.tree import Failure
from contextpilot.settings.services import UnscoredSettings


class UnscoredGuard:
    def __init__(self, settings: UnscoredSettings) -> None:
        self._settings = settings
        self._recent: deque[Failure | None] = deque(maxlen=settings.window)

    def record(self, episodes: Iterable[Failure | None]) -> None:
        """Takes each episode's failure, or None where it was scored."""
        self._recent.extend(episodes)
        failures = [failure for failure in self._recent if failure]
        seen, limit = len(self._recent), self._settings.limit
        if seen < self._settings.minimum or len(failures) <= limit * seen:
            return
        latest = {failure.service: failure.problem.rstrip(".") for failure in failures}
        causes = " ".join(
            f"The {service} service failed in {count} of them, last with: {latest[service]}."
            for service, count in Counter(failure.service for failure in failures).most_common()
        )
        raise UserError(
            f"{len(failures)} of the last {seen} episodes are unscored, above contextpilot.unscored.limit ({limit}). "
            f"{causes} Once it works again, the same command resumes the run."
        )
