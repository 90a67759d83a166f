"""Runs checks one after another and gathers what they find, so that a user hears of every problem at once."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from contextpilot.errors import Problems, UserError, problems_in

logger = logging.getLogger(__name__)

FAILED: Any = object()
"""The result of a check that failed or was skipped. A check that gets it as an input is skipped."""


class Checklist:
    """A subject is what a check looks at: a phrase such as "the tokenizer", or a setting's key."""

    def __init__(self, *, stop_at_first: bool = False) -> None:
        self._stop_at_first = stop_at_first
        self._problems: list[str] = []
        self._passed: list[str] = []
        self._skipped: list[str] = []
        self._unsound: set[str] = set()

    def run(self, subject: str, check: Callable[..., Any], *inputs: Any, needs: Sequence[str] = ()) -> Any:
        """`check(*inputs)` raises UserError for what it finds. `needs` are the other subjects that it relies on."""
        if any(given is FAILED for given in inputs) or not self.sound(*needs):
            self.skip(subject)
            return FAILED
        try:
            result = check(*inputs)
        except UserError as error:
            self.refuse(subject, *problems_in(error))
            return FAILED
        self._passed.append(subject)
        return result

    def refuse(self, subject: str, *problems: str) -> None:
        self._problems += problems
        self._unsound.add(subject)
        if self._stop_at_first:
            self.stop_on_problems()

    def skip(self, subject: str) -> None:
        self._skipped.append(subject)
        self._unsound.add(subject)

    def sound(self, *subjects: str) -> bool:
        """A key stands also for the keys under it."""
        return not any(f"{unsound}.".startswith(f"{subject}.") for unsound in self._unsound for subject in subjects)

    def stop_on_problems(self) -> None:
        if self._problems:
            raise Problems(self._problems, self._skipped)

    def report(self) -> None:
        """Ends a run that only checks."""
        self.stop_on_problems()
        logger.info("Checked:\n%s", "\n".join(f"  - {subject}" for subject in self._passed))
        logger.info("The checks pass. PREFLIGHT_ONLY is set, so nothing is launched.")


def refuse_any(problems: Sequence[str]) -> None:
    if problems:
        raise Problems(problems)
