"""Runs many jobs, a few at a time, on an event loop that a stop signal winds down in order."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from types import FrameType
from typing import Any, TypeVar

from contextpilot.rollout.query import run_together
from contextpilot.stopping import owning_processes

T = TypeVar("T")


async def work_through(items: Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int) -> None:
    """Starts the items in order. The first failure stops the others, which have ended by the time it is raised."""
    waiting = iter(items)

    async def worker() -> None:
        for item in waiting:
            await work(item)

    await run_together(worker() for _ in range(at_once))


def run_until_stopped(work: Coroutine[Any, Any, None]) -> None:
    """Run `work`. A stop signal cancels it, ends the processes that it started, and exits with 128 plus its number."""
    with owning_processes():
        asyncio.run(_cancelled_by_signals(work))


async def _cancelled_by_signals(work: Coroutine[Any, Any, None]) -> None:
    """Turn signals into cancellation: an interrupt raised inside the event loop would skip clean-up."""
    task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()
    current = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    handlers = {number: handler for number, handler in current.items() if callable(handler)}

    def cancel(number: int, frame: FrameType | None) -> None:
        try:
            handlers[signal.Signals(number)](number, frame)
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)

    for number in handlers:
        signal.signal(number, cancel)
    try:
        await task
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
