"""Stops a run that loses too many episodes to an outage."""

from collections import Counter, deque
from collections.abc import Iterable

from contextpilot.errors import UserError
from contextpilot.rollout.tree import Failure
from contextpilot.settings.services import UnscoredSettings


class UnscoredGuard:
    """Watches the recent episodes. A refused request is no outage, so it stops a run only if nothing else comes."""

    def __init__(self, settings: UnscoredSettings) -> None:
        self._settings = settings
        self._recent: deque[Failure | None] = deque(maxlen=settings.window)
        self._refused_in_a_row = 0

    def record(self, episodes: Iterable[Failure | None]) -> None:
        """Take each episode's failure, or None where it was scored. Raises UserError when the run should stop."""
        for failure in episodes:
            if failure and failure.refused:
                self._record_refusal(failure)
            else:
                self._refused_in_a_row = 0
                self._recent.append(failure)
        self._check_outage()

    def _record_refusal(self, failure: Failure) -> None:
        self._refused_in_a_row += 1
        if self._refused_in_a_row >= self._settings.window:
            raise UserError(
                f"The {failure.service} service refused all of the last {self._refused_in_a_row} episodes, last with: "
                f"{failure.problem.rstrip('.')}. That is no outage: change the tasks, the limits or the server."
            )

    def _check_outage(self) -> None:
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
