"""Retries with exponential backoff, shared by every service."""

import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar

import tenacity

from contextpilot.clients.usage import Usage
from contextpilot.errors import ServiceError
from contextpilot.settings.services import RetrySettings

T = TypeVar("T")


class TryAgain(Exception):
    """A transient fault. `after` is the wait that the server asked for, in seconds."""

    def __init__(self, problem: str, after: float = 0.0) -> None:
        super().__init__(problem)
        self.after = after


@dataclass(frozen=True)
class Retrier:
    service: str
    """Its name in errors and metrics."""
    settings: RetrySettings
    usage: Usage

    async def run(self, request: Callable[[], Awaitable[T]], slot: AbstractAsyncContextManager | None = None) -> T:
        """Repeats `request` while it raises `TryAgain`, and then raises `ServiceError`.

        Each try holds `slot`, such as a semaphore. The wait for it is not counted as the service's time.
        """
        settings = self.settings
        backoff = tenacity.wait_exponential(settings.first_wait, settings.longest_wait)
        # Added to the longer wait, so that requests which were told to wait together do not return together.
        jitter = tenacity.wait_random(0, settings.first_wait)
        attempts = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, TryAgain) and error.after <= settings.longest_retry_after
            ),
            wait=lambda state: max(backoff(state), _asked_wait(state)) + jitter(state),
            stop=tenacity.stop_after_attempt(settings.attempts),
            reraise=True,
        )
        try:
            return await attempts(self._try_once, request, slot or nullcontext())
        except TryAgain as error:
            tries = attempts.statistics["attempt_number"]
            wait = f"; it asks for a wait of {error.after:g} s" if error.after > settings.longest_retry_after else ""
            raise ServiceError(self.service, f"{error}{wait} (try {tries} of {settings.attempts})") from None

    async def _try_once(self, request: Callable[[], Awaitable[T]], slot: AbstractAsyncContextManager) -> T:
        async with slot:
            start = time.monotonic()
            try:
                return await request()
            except (TryAgain, ServiceError):
                self.usage[f"{self.service}/failures"] += 1
                raise
            finally:
                self.usage[f"{self.service}/calls"] += 1
                self.usage[f"{self.service}/seconds"] += time.monotonic() - start


def retry_after(header: str | None) -> float:
    """Return the seconds that a `Retry-After` header asks for, as a number or a date; 0 where it is neither."""
    try:
        return max(0.0, float(header or 0))
    except ValueError:
        try:
            date = parsedate_to_datetime(header or "")
        except (ValueError, OverflowError):
            return 0.0
    return max(0.0, (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds())


def _asked_wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return error.after if isinstance(error, TryAgain) else 0.0
